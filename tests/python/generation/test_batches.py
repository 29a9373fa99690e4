"""Many states in one call get what each gets alone."""

import copy
import random
import subprocess

import pytest
import torch
from torch import nn
from torch.export import Dim
from torch.utils._pytree import tree_leaves

import ingot
from decoders import WORDS, Decoder, compiled_decoder, for_device, in_batch, inputs_at, loaded

CAPACITY = 700


def assert_rows_like_eager(model, entry, pairs, rows, **tolerances):
    """`pairs` has each row's state and its own copy of the module."""
    ours = tree_leaves(in_batch(model, entry, [state for state, _ in pairs], rows))
    with torch.no_grad():
        theirs = [tree_leaves(module(*row)) for (_, module), row in zip(pairs, rows, strict=True)]
    expected = [torch.stack([*map(torch.as_tensor, each)]) for each in zip(*theirs, strict=True)]
    torch.testing.assert_close(ours, expected, check_device=False, **tolerances)


def assert_states_like_eager(pairs, **tolerances):
    for state, module in pairs:
        torch.testing.assert_close(dict(state), dict(module.named_buffers()), check_device=False, **tolerances)


@pytest.fixture(scope="module", params=[torch.float32, torch.bfloat16], ids=str)
def decoder(request, tmp_path_factory):
    torch.manual_seed(0)
    module = Decoder(CAPACITY).to(request.param)
    tolerance = 1e-4 if request.param == torch.float32 else 0.06
    return compiled_decoder(module, tmp_path_factory.mktemp("decoder")), module, {"rtol": tolerance, "atol": tolerance}


def test_conversations_of_uneven_length_join_and_leave(decoder):
    model, module, tolerances = decoder
    assert all(entry["batches_states"] for entry in model.signature["entries"])
    chance, pairs, lengths = random.Random(0), [], []
    for _ in range(12):
        joining, length = [(model.new_state(), copy.deepcopy(module)) for _ in range(4)], chance.randint(2, 180)
        assert_rows_like_eager(model, "prefill", joining, [inputs_at(0, length) for _ in joining], **tolerances)
        pairs, lengths = pairs + joining, lengths + [length] * 4
        assert_rows_like_eager(model, "decode", pairs, [*map(inputs_at, lengths)], **tolerances)
        staying = chance.sample(range(len(pairs)), len(pairs) - 1)
        pairs, lengths = [pairs[row] for row in staying], [lengths[row] + 1 for row in staying]
    assert len(pairs) > 32
    assert_states_like_eager(pairs, **tolerances)


def test_a_batch_needs_no_room_for_its_caches(decoder):
    model = decoder[0]
    model.release_workspace()
    states = [model.new_state() for _ in range(64)]
    in_batch(model, "decode", states, [inputs_at(3)] * 64)
    cache = states[0]["layers.0.keys"]
    assert model.workspace_bytes < 64 * cache.nbytes / 2


@pytest.mark.parametrize("count", [1, 5])
@pytest.mark.parametrize("bad", [(torch.tensor([[WORDS]]), torch.tensor([1])), inputs_at(CAPACITY)])
def test_a_refused_row_is_named_and_changes_no_state(decoder, bad, count):
    model, module, _ = decoder
    pairs = [(model.new_state(), module) for _ in range(count)]
    rows = [inputs_at(0)] * (count - 1)
    rows.insert(count // 2, bad)
    with pytest.raises(ingot.Error, match=f"^row {count // 2}: index") as refusal:
        in_batch(model, "decode", [state for state, _ in pairs], rows)
    assert refusal.value.status == "refused"
    assert_states_like_eager(pairs)


def test_mistakes_are_named(decoder, tmp_path):
    model = decoder[0]
    first, second = model.new_state(), model.new_state()
    stateless = loaded(torch.export.export(nn.ReLU(), (torch.ones(1),)), tmp_path)
    for states, rows, message in [
        ([first, first], [inputs_at(0)] * 2, "rows . and . have the same state"),
        ([first, second], [inputs_at(0)] * 3, "input tokens has 3 rows, but there are 2 states"),
        ([first, stateless.state], [inputs_at(0)] * 2, "row 1: the state belongs to another model"),
        ([first, model], [inputs_at(0)] * 2, "row 1: expected a State"),
        ([first, second], [inputs_at(0, 2)] * 2, "row 0: tokens.1 is 2"),
        ([], [inputs_at(0)], "at least one state"),
    ]:
        with pytest.raises(ingot.Error, match=message):
            in_batch(model, "decode", states, rows)
    with pytest.raises(ingot.Error, match="has no state"):
        in_batch(stateless, "forward", [stateless.state], [(torch.ones(1),)])


class Stateful(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function, self.convolution = function, nn.Conv1d(3, 3, 2)
        self.a, self.b = nn.Buffer(torch.randn(3, 4)), nn.Buffer(torch.randn(3, 4))

    def forward(self, x):
        return self.function(self, x)


def swap(self, x):
    old = self.a.clone()
    self.a.copy_(self.b + x.sum())
    self.b.copy_(old)
    return old * 2


def stream(self, x):
    window = torch.cat([self.a, self.b, x.expand(3, -1)], 1)
    self.a.copy_(window[:, -4:])
    self.b.mul_(0.5)
    return self.convolution(window[None]), window.sort().values, window.cumsum(1), self.a @ self.b.t()


def update_parts(self, x):
    before = self.a[1] + self.b[0]
    self.a[1] += x[0]
    self.b.view(-1).index_add_(0, (x[:2] > 0).long(), x[:2])
    x.mul_(2)
    return before, self.a.sum()


def branch(self, x):
    self.a += self.b
    self.b += torch.cond(x.sum() > 0, lambda: x.max(), lambda: x.min(), ())
    return self.b + 1


def count(self, x):
    self.a += 1
    self.b += x[0]
    return x.shape[0] * 2, self.b * 2


@pytest.mark.parametrize(
    ("function", "reason"),
    [(swap, None), (stream, None), (update_parts, None), (branch, "row by row; "), (count, "returns a Python number")],
)
def test_other_states_are_batched_or_take_turns(tmp_path, function, reason):
    torch.manual_seed(0)
    module = Stateful(function)
    with torch.no_grad():
        program = torch.export.export(copy.deepcopy(module), (torch.randn(5),), dynamic_shapes=({0: Dim.DYNAMIC},))
    model = loaded(program, tmp_path)
    described = subprocess.check_output(["ingot", "inspect", tmp_path / "model.so"], text=True)
    assert (reason or "many states: batched") in described
    pairs = [(model.new_state(), copy.deepcopy(module)) for _ in range(3)]
    for length in (5, 2, 9):
        assert_rows_like_eager(model, "forward", pairs, [(torch.randn(length),) for _ in pairs], rtol=1e-4, atol=1e-4)
    assert_states_like_eager(pairs)


class Lookup(nn.Module):
    def __init__(self):
        super().__init__()
        self.total = nn.Buffer(torch.zeros(4))

    def forward(self, x, indices, count):
        picked = x[indices]
        self.total += picked.sum() * count
        x.neg_()
        return picked[picked > 0]


def test_rows_that_take_turns_are_all_checked_first(tmp_path):
    example = torch.ones(3), torch.tensor([0, 2]), 5
    model = loaded(torch.export.export(Lookup(), example, dynamic_shapes=(None, None, Dim.DYNAMIC)), tmp_path)
    states, counts = [model.new_state() for _ in range(2)], torch.tensor([5, 7])

    def call(x, indices):
        return model.batch(states, *for_device(model, [x, torch.tensor(indices)]), counts)

    with pytest.raises(ingot.Error, match="^row 1: index 3"):
        call(torch.ones(2, 3), [[0, 1], [0, 3]])
    assert [state["total"][0] for state in states] == [0, 0]
    (x,) = for_device(model, [torch.arange(1.0, 7).view(3, 2).t()])
    assert call(x, [[0, 1], [2, 2]]).tolist() == [[1, 3], [6, 6]]
    assert [state["total"][0] for state in states] == [20, 84]
    assert x.tolist() == [[-1, -3, -5], [-2, -4, -6]]
    with pytest.raises(ingot.Error, match="^row 1: output output_0 has another shape") as refusal:
        call(torch.tensor([[1.0, 1, 1], [1, -1, 1]]), [[0, 1], [0, 1]])
    assert refusal.value.status == "failed_midway"


class Sampler(nn.Module):
    """Its checks read what it has written."""

    def __init__(self):
        super().__init__()
        self.cache, self.seen = nn.Buffer(torch.zeros(9, 4)), nn.Buffer(torch.zeros(2, 6))
        self.steps, self.table = nn.Buffer(torch.zeros(())), nn.Parameter(torch.randn(5))

    def forward(self, x, places):
        self.steps += 1
        self.cache.index_add_(0, places, x)
        self.cache[places[:1]] *= 2
        scores = self.cache.sum(0)
        x[0] = scores
        token = torch.multinomial(scores.softmax(0), 1)
        self.seen.view(-1)[token * 0 + 3] += 1
        return self.table[scores[:1].long()]


@pytest.mark.parametrize("rows", [1, 3])
def test_a_check_that_follows_writes_undoes_them(rows, tmp_path):
    module, make = Sampler(), lambda: (torch.rand(3, 4) / 9, torch.tensor([2, 7, 2]))
    model = loaded(torch.export.export(copy.deepcopy(module), make()), tmp_path)
    assert model.signature["entries"][0]["batches_states"]
    pairs = [(model.new_state(), copy.deepcopy(module)) for _ in range(rows)]
    states = [state for state, _ in pairs]
    for poison, cause in ((torch.nan, "probabilit"), (99, "out of bounds")):
        assert_rows_like_eager(model, "forward", pairs, [make() for _ in pairs])
        before = [{name: x.clone() for name, x in dict(state).items()} for state in states]
        x, places = for_device(model, [torch.stack([each] * rows) for each in make()])
        x[-1, 1, 0] = poison
        given = x.clone()
        with pytest.raises(ingot.Error, match=f"^row {rows - 1}: .*{cause}") as refusal:
            model.batch(states, x, places)
        assert refusal.value.status == "refused"
        torch.testing.assert_close([x, *map(dict, states)], [given, *before], rtol=0, atol=0, equal_nan=True)
    assert_rows_like_eager(model, "forward", pairs, [make() for _ in pairs])
    for state, eager in pairs:
        for name, buffer in eager.named_buffers():
            torch.testing.assert_close(state[name], buffer, check_device=False)
