"""External weights and custom operators on CUDA, with the programs of test_host_supplied.py."""

import subprocess

import pytest
import torch
from safetensors.torch import save_file
from torch import nn
from torch.export import export
from torch.testing import assert_close

import ingot
from cuda_tools import cuda_library, skip_without_gpu
from programs import Function
from test_host_supplied import ROWS, Mixer, Network, Stretcher, halve, mix, retrained, stretch, without

OPERATORS = {"sample::mix": mix, "sample::halve": torch.ops.sample.halve, "sample::stretch": stretch}
EXTERNAL = ["--weights=external"]


def with_operators(module, example, folder):
    program = export(module, example, dynamic_shapes=ROWS)
    path = cuda_library(program, folder, flags=[f"--custom-op={','.join(OPERATORS)}"])
    skip_without_gpu()
    return path


def test_new_weights_are_a_new_model(tmp_path):
    path = cuda_library(export(Network().eval(), (torch.arange(3),), dynamic_shapes=ROWS), tmp_path, flags=EXTERNAL)
    skip_without_gpu()
    networks, ids = [retrained(), retrained()], torch.arange(9) * 7
    save_file(without(networks[0], "head.weight"), tmp_path / "weights")
    models = [ingot.load(path, weights=given) for given in (tmp_path / "weights", networks[1].state_dict())]
    for network, model in [*zip(networks, models, strict=True)] * 3:
        assert_close(model(ids.cuda()).cpu(), network(ids), rtol=1e-4, atol=1e-4)
    with pytest.raises(ingot.Error, match="the weights lack first.bias"):
        ingot.load(path, weights=without(networks[0], "first.bias"))
    subprocess.run(["ingot", "bench", path, "--weights-file", tmp_path / "weights"], check=True)


def test_weights_are_packed_for_the_tensor_cores(tmp_path):
    def network():
        image = nn.Conv2d(3, 32, 3, padding=1), nn.BatchNorm2d(32), nn.ReLU(), nn.Flatten(2)
        return nn.Sequential(*image, nn.TransformerEncoderLayer(64, 2, 100, batch_first=True)).bfloat16().eval()

    x, trained = torch.randn(2, 3, 8, 8).bfloat16(), network()
    path = cuda_library(export(network(), (x,)), tmp_path, flags=EXTERNAL)
    skip_without_gpu()
    model = ingot.load(path, weights=trained.cuda().state_dict())
    assert_close(model(x.cuda()).cpu().float(), trained.cpu().float()(x.float()), rtol=0.04, atol=0.08)


def test_custom_operators_work_on_the_calls_stream(tmp_path):
    model = ingot.load(with_operators(Mixer(), (torch.randn(4, 3),), tmp_path), operators=OPERATORS)
    for rows in (0, 1, 37, 37, 37):
        x = torch.randn(rows, 3)
        on_gpu, late = x.cuda(), torch.zeros(rows, 3, device="cuda")
        torch.cuda.synchronize()
        with torch.cuda.stream(torch.cuda.Stream()), torch.inference_mode(rows == 1):
            torch.cuda._sleep(20_000_000)
            assert_close(model(late.copy_(on_gpu)), Mixer()(x), check_device=False)

    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        results = model(late)
    late.copy_(x.normal_())
    graph.replay()
    assert_close(results, Mixer()(x), check_device=False)


def test_numbers_reach_a_custom_operator(tmp_path):
    model = ingot.load(with_operators(Stretcher(), (torch.randn(4, 3),), tmp_path), operators=OPERATORS)
    x = torch.randn(9, 3)
    assert_close(model(x.cuda()).cpu(), Stretcher()(x))


def test_a_failed_check_or_operator_ends_the_call(tmp_path):
    table, seen = torch.arange(5.0), []
    path = with_operators(Function(lambda ids: torch.ops.sample.halve(table[ids]) + 1), (torch.arange(3),), tmp_path)
    ids = torch.arange(3, device="cuda")
    model = ingot.load(path, defer_checks=True, operators={"sample::halve": lambda x: seen.append(x) or halve(x)})
    with pytest.raises(ingot.Error, match="18|9"):
        model(ids * 9)
    assert model(ids).tolist() == [1, 1.5, 2]
    assert [x.tolist() for x in seen] == [[0, 1, 2]]
    for function, message in [(lambda x: x.div_(2), "must not mutate"), (lambda x: x.cpu().numpy(), "NumPy array")]:
        with pytest.raises(ingot.Error, match=message):
            ingot.load(path, operators={"sample::halve": function})(ids)
