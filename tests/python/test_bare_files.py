"""What a file of torch.export records wrongly, or in a way that is easy to misread."""

import pytest
import torch
from torch.export import Dim

import ingot
from exports import Fn, assert_like_eager, compiled, loaded, saved

ROWS = [{0: Dim.AUTO}]


@pytest.mark.parametrize("strict", [False, True])
def test_inputs_that_were_one_tensor_must_be_equal(strict, tmp_path, capsys):
    def mix(a, b):
        return a - 2 * b

    x = torch.tensor([1.0, 2.0, torch.nan])
    model = compiled(tmp_path, mix, (x, x), strict=strict)
    assert "args_0 and args_1 were one tensor" in capsys.readouterr().err
    assert_like_eager(model, mix, x, x.clone(), equal_nan=True)
    with pytest.raises(ingot.Error, match="must be equal. Export with ingot.export"):
        model(x, x + 1)


def test_a_written_input_that_was_two_is_refused(tmp_path):
    x = torch.ones(3)
    with pytest.raises(ingot.Error, match="were one tensor in the export example, which the program writes"):
        compiled(tmp_path, lambda a, b: a.add_(1) * b, (x, x))


def test_a_program_that_lost_its_guards_is_refused(tmp_path):
    def by_parity(x):
        return x + 1 if x.size(0) % 2 == 0 else x + 2

    decomposed = torch.export.load(saved(tmp_path, by_parity, (torch.ones(4),), ROWS)).run_decompositions()
    with pytest.raises(ingot.Error, match="loses its guards"):
        loaded(decomposed, tmp_path)
    assert_like_eager(loaded(decomposed, tmp_path, trust_unguarded=True), by_parity, torch.ones(6))


def test_a_program_that_was_decomposed_before_it_was_saved_has_lost_nothing(tmp_path):
    program = torch.export.load(saved(tmp_path, torch.relu, (torch.ones(4),), ROWS, core=True))
    assert_like_eager(loaded(program, tmp_path), torch.relu, torch.randn(3))


def test_a_guard_rounds_to_digits(tmp_path):
    def by_ratio(x):
        return x + 1 if round(x.size(0) / 20, 1) > 0.3 else x

    model = compiled(tmp_path, by_ratio, (torch.ones(9),), ROWS)
    assert_like_eager(model, by_ratio, torch.ones(8))
    with pytest.raises(ingot.Error, match="exported for"):
        model(torch.ones(7))  # 0.35 lies just below the tie, though 0.35 * 10 is 3.5.


def test_rounding_to_digits_is_pythons(tmp_path):
    """PyTorch saves it only in guards, so one of those holds it against a second size."""
    parts = "100 * round({n} / 20, 1) + 100 * round({n} / 200, 2) - 100 * round(-{n} / 8, 2) + round({n} * 2.5, -1)"
    formula = f"round({parts}) + round(5 * {{n}}, -1) + round({{n}}, 2)"
    example = torch.ones(9), torch.ones(5)
    program = torch.export.export(Fn(lambda x, y: x.sum() + y.sum()), example, dynamic_shapes=[tuple(ROWS * 2)])
    program._guards_code = [formula.format(n="L['args'][0].size()[0]") + " == L['args'][1].size()[0]"]
    model = loaded(program, tmp_path)
    for n in range(200):
        expected = eval(formula.format(n=n))
        assert model(torch.ones(n), torch.ones(expected)) == n + expected


@pytest.mark.parametrize(
    "start",
    [
        lambda grid: grid[0].unsqueeze(0)[1:],
        lambda grid: grid[:1][5:],
        lambda grid: grid[:, 2:3][:, 1:],
        lambda grid: grid[0, :3][7:],
        lambda grid: grid.view(-1, 2, 3)[0, 2:],
    ],
)
def test_a_strided_view_starts_where_an_empty_slice_does(start, tmp_path):
    def window(grid):
        return start(grid).as_strided((2, 3), (6, 2)) + 1

    model = compiled(tmp_path, window, (torch.randn(4, 6),), ROWS)
    for rows in (4, 7):
        assert_like_eager(model, window, torch.randn(rows, 6))


def test_an_axis_of_one_has_a_stride(tmp_path):
    def stride(x):
        return x.t().contiguous()[:1].stride(0) + x[None].stride(0)

    assert_like_eager(compiled(tmp_path, stride, (torch.ones(4, 3),), ROWS), stride, torch.ones(5, 3))


def cleared_columns(x):
    x[:, :2].flatten().zero_()
    return x.sum()


def stale_copy(x):
    y = x.exp()
    copy = y.t().contiguous()
    y.add_(1)
    return copy


def copy_of_a_copy(x):
    y = x.exp()
    y.t().contiguous().t().ravel().add_(1)
    return y


def reshaped_to_its_own_shape(x):
    y = x.exp()
    y.t().reshape(x.shape).add_(1)
    return y


@pytest.mark.parametrize(
    ("function", "copied", "viewed"),
    [
        (cleared_columns, [(3, 3), (0, 2)], [(3, 2), (1, 5)]),
        (stale_copy, [(2, 2)], [(1, 3), (3, 1)]),
        (copy_of_a_copy, [(2, 2)], [(1, 3)]),
        (reshaped_to_its_own_shape, [(2, 3)], [(3, 3), (1, 3)]),
    ],
)
def test_sizes_at_which_a_write_would_go_through_a_view_are_refused(function, copied, viewed, tmp_path):
    program = torch.export.export(Fn(function), (torch.randn(4, 5),), dynamic_shapes=[({0: Dim.AUTO, 1: Dim.AUTO},)])
    program._guards_code = []  # PyTorch records some of these, by chance.
    model = loaded(program, tmp_path)
    for shape in copied:
        assert_like_eager(model, function, torch.randn(shape))
    for shape in viewed:
        with pytest.raises(ingot.Error, match="is a copy and not a view"):
            model(torch.randn(shape))


def test_a_write_that_nothing_else_sees_may_go_through_a_view(tmp_path):
    def flipped(x):
        return x.exp().t().reshape(-1).add_(1)

    assert_like_eager(compiled(tmp_path, flipped, (torch.randn(4, 3),), ROWS), flipped, torch.randn(1, 3))
