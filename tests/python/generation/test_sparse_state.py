"""On the CPU, a state takes memory for what it holds and not for its capacity."""

import copy
import os
import resource
from pathlib import Path

import pytest
import torch

import ingot
import targets
from decoders import Decoder, compiled_decoder, inputs_at

pytestmark = pytest.mark.skipif(targets.chosen_target(None) == "cuda", reason="a GPU's states are whole")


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
