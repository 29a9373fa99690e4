"""ingot.load and ingot.compile."""

import copy
import gc
import itertools
import pickle
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import torch
from torch.testing import assert_close

import ingot
import programs

MLP = Path(__file__).parents[2] / "data/pt2/torch-2.13/mlp.pt2"


class WithoutExchangeApi(torch.Tensor):
    """As the tensors of an older torch are."""

    __dlpack_c_exchange_api__ = None


@pytest.fixture
def model(library):
    return ingot.load(library, threads=2)


X = torch.arange(6.0)


@pytest.mark.parametrize(
    "x",
    [
        X,
        X[1::2],
        X[:0],
        X[2:3].expand(5),
        torch.nn.Parameter(X),
        X.clone().requires_grad_() + 1,
        X.as_subclass(WithoutExchangeApi),
        torch.complex(X, X).conj().imag,
        torch.arange(1e6),
    ],
)
def test_torch_is_answered_with_torch(model, x):
    result = model(x)
    assert type(result) is torch.Tensor and not result.requires_grad
    assert result.tolist() == (x * 2).tolist()


@pytest.mark.parametrize("x", [X.numpy(), X.numpy()[::-2], np.frombuffer(b"\0" + X.numpy().tobytes(), "f", offset=1)])
def test_numpy_is_answered_with_numpy(model, x):
    np.testing.assert_array_equal(model(x), x * 2, strict=True)


def test_a_lazily_negated_input_keeps_its_sign_under_a_new_last_axis(model):
    step, target = torch.complex(X, X).conj().imag.view(2, 3).unsqueeze(-1), torch.zeros(2, 3, 1)
    model.entries["bump"](target, step)
    assert target.flatten().tolist() == (-X).tolist()


def test_a_library_without_forward_has_no_default_entry_point(tmp_path):
    program = programs.scale(2)
    ingot.compile({"first": program, "second": program}, tmp_path / "model.so", cpu="v3")
    model = ingot.load(tmp_path / "model.so")
    for call in (model, model.flat):
        with pytest.raises(ingot.Error, match=r"entry points \['first', 'second'\]"):
            call(X)
    assert_close(model.entries["second"].flat(X), (X * 2,))


def test_results_outlive_the_model(library):
    result = ingot.load(library)(X)
    gc.collect()
    for kept in (copy.deepcopy(result), pickle.loads(pickle.dumps(result)), result.add_(0)):
        assert_close(kept, X * 2)


def test_nested_keyword_and_scalar_arguments(model):
    nested = model.entries["nested"]
    (pair, count), keywords = programs.nested_arguments(rows=7, count=5)
    expected = programs.Nested()(pair, count, **keywords)
    keywords["extras"] = dict(reversed(keywords["extras"].items()))
    for result in (nested(pair, count, **keywords), nested(**keywords, count=count, pair=list(pair))):
        assert_close(result, expected)
        assert type(result["rest"][2][1]) is int
    flat = nested.flat(*pair, count, keywords["extras"]["flags"], keywords["extras"]["half"])
    assert_close(flat[0], expected["total"])


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"mode": "slow"}, "argument mode is 'slow' but was exported as the constant 'fast'"),
        ({"mode": ...}, "nested is missing 'mode'"),
        ({"speed": 1}, "nested has no argument 'speed'"),
        ({"count": 1.5}, "input count must be an int"),
        ({"count": 2**63}, "input count must be an int of 64 bits"),
        ({"pair": (X,)}, "argument pair has 1 items but must have 2"),
        ({"pair": (1.0, 2.0)}, "must be a torch tensor or a NumPy array, not float"),
        ({"pair": (X, X)}, "has rank 1 but must have rank 2"),
        ({"pair": (torch.ones(2, 2).double(),) * 2}, "is float64 but must be float32"),
        ({"pair": (torch.ones(2, 2).to_sparse(),) * 2}, "is not a plain strided tensor"),
        ({"pair": (np.ones((2, 2), ">f4"),) * 2}, "byte order"),
        ({"pair": (torch.ones(17, 2),) * 2}, "is 17 but must be at most 16"),
        ({"pair": (torch.ones(2).expand(2**40, 2),) * 2}, "but must be at most 16"),
        ({"extras": {}}, "must have ['flags', 'half']"),
    ],
)
def test_refusals(model, changes, message):
    (pair, count), keywords = programs.nested_arguments(rows=2)
    arguments = {"pair": pair, "count": count, **keywords, **changes}
    with pytest.raises(ingot.Error) as refusal:
        model.entries["nested"](**{name: value for name, value in arguments.items() if value is not ...})
    assert message in str(refusal.value)
    assert refusal.value.status == "refused"


@pytest.mark.parametrize("order", list(itertools.permutations(range(3))))
def test_a_mutated_input_may_have_any_strides(model, order):
    ours = torch.randn(70, 80, 41)
    theirs = ours.clone()
    views = [whole[1:, ::2, 3:].permute(order) for whole in (ours, theirs)]
    step = torch.randn(views[0].shape[::-1]).permute(2, 1, 0)
    model.entries["bump"](views[0], step)
    programs.bump(views[1], step)
    assert torch.equal(ours, theirs)


def test_a_mutated_input_may_interleave_with_another_but_not_overlap(model):
    bump, whole = model.entries["bump"], torch.ones(2, 3, 8)
    bump(whole[..., :4], whole[..., 4:])
    read_only = np.ones((2, 3, 8), "f")
    read_only.flags.writeable = False
    for target, step, message in [
        (whole[..., :4], whole[..., 3:7], "must not share memory with input step"),
        (whole[:1].expand(2, 3, 8), torch.ones(2, 3, 8), "its elements must not share memory"),
        (read_only, whole, "must not be read-only"),
    ]:
        with pytest.raises(ingot.Error, match=message):
            bump(target, step)
    assert whole[1, 2].tolist() == [2, 2, 2, 2, 1, 1, 1, 1]


def test_states(model):
    one = torch.ones(2)
    assert model.entries["accumulate"](one).tolist() == [11, 21]
    fresh, copied = model.with_state(), model.with_state(model.state.copy())
    model.state["total"] = np.zeros(2, "f")
    totals = [each.entries["accumulate"](one).tolist() for each in (model, fresh, copied)]
    assert totals == [[1, 1], [11, 21], [12, 22]]
    model.state.reset()
    assert {name: value.tolist() for name, value in model.state.items()} == {"total": [10, 20]}
    with pytest.raises(ingot.Error, match=r"has shape \[6\] but must have shape \[2\]"):
        model.state["total"] = X


def test_threads_share_a_model_and_take_turns_with_a_state(model):
    def work(number):
        x = torch.full((100_000 + number,), float(number))
        model.entries["accumulate"](torch.ones(2))
        return torch.equal(model(x), x * 2)

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(work, range(200)))
    assert model.state["total"].tolist() == [210, 220]


def test_another_thread_cancels_an_endless_call(model):
    with ThreadPoolExecutor(1) as pool:
        call = pool.submit(model.entries["square_until_large"], torch.ones(2))
        while not call.done():
            model.cancel()
            time.sleep(0.01)
    assert call.exception().status == "cancelled"
    assert model.entries["square_until_large"](torch.tensor([1.0, 2.0])).tolist() == [1, 256]


@pytest.mark.parametrize("make", [torch.tensor, np.array])
def test_memory_limit(library, make):
    ramp = ingot.load(library, memory_limit=1 << 20).entries["ramp"]
    with pytest.raises(ingot.Error, match="memory limit") as failure:
        ramp(make(50_000_000_000))
    assert failure.value.status == "out_of_memory"
    assert ramp(make(3)).tolist() == [0, 1, 2]


def test_loading_a_replaced_file_gives_the_new_model(tmp_path):
    models = []
    for factor in (2, 3):
        ingot.compile(programs.scale(factor), tmp_path / "model.so", cpu=["v3"])
        models.append(ingot.load(tmp_path / "model.so"))
    assert [model(X)[1].item() for model in models] == [2, 3]


def test_bad_files(library, tmp_path):
    (tmp_path / "short.so").write_bytes(library.read_bytes()[:9000])
    (tmp_path / "blank.so").write_bytes(library.read_bytes()[:-44] + bytes(44))
    with pytest.raises(ingot.Error, match="end of the library is damaged"):
        ingot.load(tmp_path / "blank.so")
    for path, message in [("missing.so", "No such file"), ("short.so", "cut short"), (MLP, "ingot compile")]:
        with pytest.raises(ingot.Error, match=message):
            ingot.load(tmp_path / path)
    with pytest.raises(ingot.Error, match="not Linear"):
        ingot.compile(torch.nn.Linear(1, 1), tmp_path / "model.so")
    with pytest.raises(ingot.Error, match="missing.pt2"):
        ingot.compile(tmp_path / "missing.pt2", tmp_path / "model.so")
