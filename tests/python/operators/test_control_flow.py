"""Branches, loops and regions."""

import pytest
import torch
import torch.nn.functional as F
from torch._higher_order_ops import map as map_rows
from torch._higher_order_ops import scan
from torch.export import Dim

import ingot
from exports import assert_like_eager, compiled


def branch_in_a_loop(x):
    def step(i, level):
        return i + 1, torch.cond(i % 2 == 0, lambda t: t + x.sum(0), lambda t: t * 0.5, (level,))

    return torch.while_loop(lambda i, level: i < x.size(0), step, (torch.tensor(0), x[0].clone()))


def branch_on_a_size(x):
    return torch.cond(x.size(0) > 4, lambda t: t[2:] + t.size(0), lambda t: t.repeat(2, 1), (x,)).sum(1)


def scanned(x):
    step = lambda carry, row: ((carry + row).tanh(), (carry * row).sum())
    return scan(step, torch.zeros(3), x), scan(step, torch.ones(3), x.t().clone(), dim=1, reverse=True)


def mapped(x):
    return map_rows(lambda row, whole: (whole @ row).softmax(0), x, x + 1)


def running_product(x):
    # The public function insists on a GPU before it makes this node.
    return torch.ops.higher_order.associative_scan(lambda a, b: [a * b], [x], ())


def vectorised(x):
    def row(v, whole):
        order = v.argsort()
        return (whole @ v).softmax(0), v.cumsum(0).scatter_add(0, order, v)

    steps = torch.arange(x.size(0))
    visible = torch.vmap(
        torch.vmap(lambda q, k: (k <= q) & (x[:, 0].gather(0, k.unsqueeze(0)).sum() > 0), (None, 0)), (0, None)
    )(steps, steps)
    return torch.vmap(row, (1, None))(x[:4].t(), x[-3:]), visible


FUNCTIONS = [branch_in_a_loop, branch_on_a_size, scanned, mapped, running_product]


@pytest.mark.parametrize("function", FUNCTIONS)
def test_control_flow_matches_eager(function, tmp_path):
    # Eager runs these operators through torch.compile, which is slow; the exported graph runs them directly.
    model = compiled(tmp_path, function, (torch.randn(6, 3),), [{0: Dim.DYNAMIC}])
    reference = torch.export.load(tmp_path / "model.pt2").module()
    for rows in 6, 4, 19:
        assert_like_eager(model, reference, torch.randn(rows, 3))


def test_check_in_a_branch_fails_only_if_the_branch_runs(tmp_path):
    function = lambda flag, x, i: torch.cond(flag, lambda x, i: x[i], lambda x, i: i.float(), (x, i))
    model = compiled(tmp_path, function, (torch.tensor(True), torch.randn(4), torch.tensor([1, 2])))
    assert model(torch.tensor(False), torch.randn(4), torch.tensor([9, 0])).tolist() == [9, 0]
    with pytest.raises(ingot.Error, match="9"):
        model(torch.tensor(True), torch.randn(4), torch.tensor([9, 0]))


def test_vmap_matches_eager(tmp_path):
    model = compiled(tmp_path, vectorised, (torch.randn(6, 3),))
    assert_like_eager(model, vectorised, torch.randn(6, 3))


def test_check_under_vmap_covers_every_row(tmp_path):
    function = lambda x, i: torch.vmap(lambda row, j: row.gather(0, j))(x, i)
    model = compiled(tmp_path, function, (torch.randn(2, 4), torch.tensor([[1], [2]])))
    with pytest.raises(ingot.Error, match="9"):
        model(torch.randn(2, 4), torch.tensor([[1], [9]]))


def mixed_precision(x, w):
    with torch.autocast("cpu", dtype=torch.bfloat16):
        y = F.layer_norm(F.linear(x, w, w[0]), (4,), w[1], w[2])
        with torch.autocast("cpu", enabled=False):
            exact = x @ w
        return (
            y @ w,
            torch.cat([y, x]),
            y.prod(1),
            torch.einsum("ij,jk", y, w),
            exact,
            y * x.sum(),
            x.double() @ w.double(),
        )


def test_autocast_converts_where_eager_does(tmp_path):
    args = torch.randn(5, 4), torch.randn(4, 4)
    model = compiled(tmp_path, mixed_precision, args)
    assert_like_eager(model, mixed_precision, *args, rtol=4e-2, atol=4e-2)
    torch.testing.assert_close(model(*args)[4], args[0] @ args[1])
