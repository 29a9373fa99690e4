"""On the CPU, a state takes memory for what it holds and not for its capacity."""

import copy
import os
import random
import resource
from pathlib import Path

import pytest
import torch

import ingot
import targets
from decoders import Decoder, compiled_decoder, inputs_at

pytestmark = pytest.mark.skipif(targets.chosen_target(None) == "cuda", reason="see test_paged_caches.py")


def memory_bytes(field):
    return int(Path("/proc/self/statm").read_text().split()[field]) * resource.getpagesize()


@pytest.fixture(scope="module")
def decoder(tmp_path_factory):
    module = Decoder(32768)
    return compiled_decoder(module, tmp_path_factory.mktemp("decoder")), module


def test_idle_states_and_copies_hold_little(decoder):
    model, module = decoder
    model.entries["prefill"](*inputs_at(0, 30))
    before = memory_bytes(1)
    states = [model.new_state() for _ in range(200)] + [model.state.copy() for _ in range(200)]
    nominal = len(states) * sum(buffer.nbytes for buffer in module.buffers())
    assert memory_bytes(1) - before < nominal / 200


def test_a_copy_and_a_reset_are_exact(decoder):
    model, module = decoder[0].with_state(), copy.deepcopy(decoder[1])
    for inputs in (inputs_at(0, 130), inputs_at(32767), inputs_at(20000)):
        model.entries["prefill" if len(inputs[1]) > 1 else "decode"](*inputs)
        with torch.no_grad():
            module(*inputs)
    other = model.state.copy()
    model.state.reset()
    torch.testing.assert_close(dict(other), dict(module.named_buffers()), rtol=1e-4, atol=1e-4)
    torch.testing.assert_close(dict(model.state), dict(decoder[1].named_buffers()), rtol=0, atol=0)


def proportional_bytes():
    """A page that several states share counts once."""
    lines = Path("/proc/self/smaps_rollup").read_text().splitlines()
    return 1024 * next(int(line.split()[1]) for line in lines if line.startswith("Pss:"))


def filled(model, length):
    generator = torch.Generator().manual_seed(length)
    for name in model.state:
        if (buffer := model.state[name]).ndim > 2:
            buffer[..., :length, :] = torch.randn(buffer[..., :length, :].shape, generator=generator)
            model.state[name] = buffer
    return model


def test_copies_share_their_prefix(decoder):
    model = filled(decoder[0].with_state(), 8000)
    held = sum(int(model.state[name].count_nonzero()) * 4 for name in model.state)
    before = proportional_bytes()
    branches = [model.with_state(model.state.copy()) for _ in range(50)]
    for branch in branches:
        branch.entries["decode"](*inputs_at(8000))
    branches += [branch.with_state(branch.state.copy()) for branch in branches]
    for branch in branches:
        branch.entries["decode"](*inputs_at(8001))
    assert proportional_bytes() - before < held * len(branches) / 10


def test_states_that_share_pages_stay_apart(decoder):
    """Enough of them to use up the snapshots, through writes, copies and resets in any order."""
    choose, name = random.Random(0), next(name for name in decoder[0].state if decoder[0].state[name].ndim > 2)
    states = [decoder[0].with_state()]
    calls = [[]]
    for turn in range(600):
        index, kind = choose.randrange(len(states)), choose.random()
        if kind < 0.5:
            states.append(states[index].with_state(states[index].state.copy()))
            calls.append([*calls[index]])
        elif kind < 0.55:
            states[index].state.reset()
            calls[index].clear()
        else:
            calls[index].append(inputs_at(turn * 37 % 2000, choose.choice([2, 200])))
            states[index].entries["prefill"](*calls[index][-1])
    for index in choose.sample(range(len(states)), 12):
        replayed = decoder[0].with_state()
        for call in calls[index]:
            replayed.entries["prefill"](*call)
        assert torch.equal(states[index].state[name], replayed.state[name])


def test_zeros_replace_a_shared_page(decoder):
    model = filled(decoder[0].with_state(), 8000)
    model.state.copy()
    name = next(name for name in model.state if model.state[name].ndim > 2)
    model.state[name] = torch.zeros_like(model.state[name])
    assert not model.state.copy()[name].any()


def test_running_out_of_memory_loses_no_state(decoder):
    model = decoder[0].with_state()
    model.entries["decode"](*inputs_at(0))
    if (child := os.fork()) == 0:
        status = 1
        try:
            resource.setrlimit(resource.RLIMIT_AS, (memory_bytes(0) + (100 << 20), resource.RLIM_INFINITY))
            states = []
            with pytest.raises(ingot.Error, match="no memory for a state"):
                states.extend(model.new_state() for _ in range(100))
            states.clear()
            status = int(model.state["seen"]) - 8
        finally:
            os._exit(status)
    assert os.waitpid(child, 0)[1] == 0
