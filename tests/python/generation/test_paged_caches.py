"""A GPU's caches take memory as they fill. A cost gives the CPU the same layout, so that it is tested anywhere."""

import copy
import random
import subprocess

import pytest
import torch
from torch import nn
from torch.export import Dim, export
from torch.nn import functional as F

import ingot
import targets
from cuda_tools import cuda_library, needs_gpu
from decoders import Decoder, for_device, in_batch, inputs_at
from test_batches import assert_rows_like_eager, assert_states_like_eager

ON_GPU = targets.chosen_target(None) == "cuda"
only_on_gpu = pytest.mark.skipif(not ON_GPU, reason="it needs INGOT_TEST_TARGET=cuda")
CAPACITY, PAGE = 20000, 4096  # A page of 2 MiB holds that many of the decoder's positions.
CLOSE = {"rtol": 1e-4, "atol": 1e-4, "check_device": False}


def paged(programs, folder):
    for name, program in programs.items():
        torch.export.save(program, folder / f"{name}.pt2")
    flags = ["--cost=paged_cache_bytes=1", "--emit-source=source", "--device=cuda" if ON_GPU else "--cpu=v3"]
    sources = [f"{name}={name}.pt2" for name in programs]
    subprocess.run(["ingot", "compile", *sources, "-o", "model.so", *flags], cwd=folder, check=True)
    assert "make_room" in (folder / "source/wrapper.cpp").read_text()
    return folder / "model.so"


@pytest.fixture(scope="module")
def decoder(tmp_path_factory):
    module, length = Decoder(CAPACITY).requires_grad_(False), Dim("length", min=2, max=200)
    programs = {
        "prefill": export(module, inputs_at(0, 5), dynamic_shapes=({1: length}, {0: length})),
        "decode": export(module, inputs_at(0)),
    }
    return paged(programs, tmp_path_factory.mktemp("decoder")), module


def step(model, module, position, count=1):
    inputs = inputs_at(position, count)
    ours = model.entries["prefill" if count > 1 else "decode"](*for_device(model, inputs))
    torch.testing.assert_close(ours, module(*inputs), **CLOSE)


def conversation(model, module):
    return model.with_state(), copy.deepcopy(module)


def assert_same_states(*pairs):
    assert_states_like_eager([(model.state, module) for model, module in pairs], rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("defers_checks", [False, True])
def test_calls_may_write_any_position(decoder, defers_checks):
    pair = conversation(ingot.load(decoder[0], defer_checks=defers_checks), decoder[1])
    for position, count in [(0, 30), (30, 1), (PAGE - 5, 9), (3 * PAGE, 1), (7, 1), (CAPACITY - 1, 1), (0, 2)]:
        step(*pair, position, count)
    assert_same_states(pair)
    pair[0].state.reset()
    assert_same_states((pair[0], decoder[1]))


def test_a_bad_position_is_refused_as_ever(decoder):
    model, module = conversation(ingot.load(decoder[0]), decoder[1])
    with pytest.raises(ingot.Error, match=f"index {CAPACITY} is out"):
        step(model, module, CAPACITY)
    with pytest.raises(ingot.Error, match=f"row 1: index {CAPACITY}"):
        in_batch(model, "decode", [model.new_state(), model.state], [inputs_at(2 * PAGE), inputs_at(CAPACITY)])
    assert_same_states((model, module))


def test_rows_of_a_batch_find_their_own_pages(decoder):
    model = ingot.load(decoder[0])
    assert all(entry["batches_states"] for entry in model.signature["entries"])
    pairs = [(model.new_state(), copy.deepcopy(decoder[1])) for _ in range(3)]
    for positions in [(0, 5, 9), (1, PAGE - 1, 3 * PAGE), (2 * PAGE, PAGE, 4)]:
        assert_rows_like_eager(model, "decode", pairs, [*map(inputs_at, positions)], rtol=1e-4, atol=1e-4)
    assert_rows_like_eager(model, "prefill", pairs, [inputs_at(4 * PAGE - 2, 4)] * 3, rtol=1e-4, atol=1e-4)
    assert_states_like_eager(pairs, rtol=1e-4, atol=1e-4)


def test_copies_stay_apart_through_writes_and_resets(decoder):
    chance, pairs = random.Random(0), [conversation(ingot.load(decoder[0]), decoder[1])]
    for _ in range(40):
        at, kind = chance.randrange(len(pairs)), chance.random()
        model, module = pairs[at]
        if kind < 0.25:
            pairs.append((model.with_state(model.state.copy()), copy.deepcopy(module)))
        elif kind < 0.3:
            model.state.reset()
            pairs[at] = model, copy.deepcopy(decoder[1])
        else:
            step(model, module, chance.randrange(CAPACITY // PAGE) * PAGE + chance.randrange(9))
    assert_same_states(*pairs)


def test_a_host_writes_a_cache_and_sees_no_other_buffer(decoder):
    model, module = conversation(ingot.load(decoder[0]), decoder[1])
    assert set(model.state) == set(dict(module.named_buffers()))
    step(model, module, 2 * PAGE)
    untouched = model.with_state(model.state.copy()), copy.deepcopy(module)
    model.state["layers.1.keys"] = module.layers[1].keys.normal_()
    step(model, module, 100)
    assert_same_states((model, module), untouched)


class Logs(nn.Module):
    """Caches of two types beside one of another capacity."""

    def __init__(self):
        super().__init__()
        self.wide, self.narrow = nn.Buffer(torch.zeros(2, 70000, 8)), nn.Buffer(torch.zeros(70000, 8).half())
        self.short = nn.Buffer(torch.zeros(2000, 8))

    def forward(self, x, position):
        return self.write(self, x, position)


def append(self, x, position):
    self.wide[:, position] += x
    self.narrow[position], self.short[position % 2000] = x.half(), x
    return self.wide.sum(1) + self.narrow.float().amax(0)


def shift(self, x, position):
    self.wide.copy_(F.pad(self.wide[:, 1:], (0, 0, 0, 1), value=1.0))
    return self.wide[:, -3:] + x


def read_late(self, x, position):
    before = self.wide.clone()
    self.wide[:, position] = x
    return (before - self.wide).sum(1)


def follow(self, x, position):
    self.narrow[position] = x.half()
    self.wide[:, self.narrow.float().sum(1).argmax()[None] + 3] = x
    return self.wide.sum(1)


def flat(self, x, position):
    self.wide.view(-1, 8)[position + 70000] = x
    return self.wide.sum(1)


def test_each_way_to_write_a_cache(tmp_path):
    module, writes = Logs(), [shift, read_late, follow, flat, append]
    programs = {}
    for write in writes:
        module.write = write
        programs[write.__name__] = export(module, (torch.ones(1, 8), torch.tensor([3])))
    library = ingot.load(paged(programs, tmp_path))
    for write in writes:
        pairs = [conversation(library, module) for _ in range(3)]
        for _, own in pairs:
            own.write = write
        rows = [(torch.rand(1, 8), torch.tensor([position])) for position in (69000, 5, 50000)]
        ours = pairs[0][0].entries[write.__name__](*for_device(library, rows[0]))
        torch.testing.assert_close(ours, pairs[0][1](*rows[0]), **CLOSE)
        assert_rows_like_eager(library, write.__name__, [(model.state, own) for model, own in pairs[1:]], rows[1:])
        assert_same_states(*pairs)


def test_large_caches_are_paged_on_a_gpu(tmp_path):
    cuda_library(export(Decoder(65536), inputs_at(0)), tmp_path, flags=["--emit-source", tmp_path])
    assert "make_room(call, 1" in (tmp_path / "wrapper.cpp").read_text()


def used_bytes():
    free, total = torch.cuda.mem_get_info()
    return total - free


@only_on_gpu
def test_states_hold_what_they_have_written_and_copies_share_it(decoder):
    """Other processes must leave the GPU's memory alone meanwhile."""
    model, module = conversation(ingot.load(decoder[0]), decoder[1])
    step(model, module, 4 * PAGE)
    before = used_bytes()
    states = [model.new_state() for _ in range(50)]
    assert used_bytes() - before < len(states) * (3 << 20)
    before = used_bytes()
    copies = [model.with_state(model.state.copy()) for _ in range(50)]
    for each in copies:
        each.entries["decode"](*for_device(model, inputs_at(4 * PAGE + 1)))
    assert used_bytes() - before < len(copies) * (5 << 20)


@only_on_gpu
@needs_gpu
def test_a_hosts_graph_may_write_any_position(decoder):
    model, module = conversation(ingot.load(decoder[0]), decoder[1])
    step(model, module, PAGE + 1)
    earlier = model.with_state(model.state.copy()), copy.deepcopy(module)
    given, graph = for_device(model, inputs_at(0)), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        ours = model.entries["decode"](*given)
    for position in (3, None, 3 * PAGE):
        if position is None:
            model.state.reset()
            module = copy.deepcopy(decoder[1])
            continue
        inputs = inputs_at(position)
        for place, value in zip(given, inputs, strict=True):
            place.copy_(value)
        graph.replay()
        torch.testing.assert_close(ours, module(*inputs), **CLOSE)
    assert_same_states((model, module), earlier)
