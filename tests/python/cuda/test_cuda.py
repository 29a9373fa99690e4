"""CUDA libraries: building them needs no GPU, and the tests that run them say so when there is none."""

import shutil
import subprocess
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.export import Dim

import ingot
from cuda_tools import compile_for_cuda, cuda_library, needs_gpu, skip_without_gpu

MLP = Path(__file__).parents[2] / "data/pt2/torch-2.13/mlp.pt2"


class Tour(nn.Module):
    """A kernel of every kind, a check on data, and state that is written after it."""

    def __init__(self):
        super().__init__()
        self.embed, self.norm, self.mix = nn.Embedding(50, 64), nn.LayerNorm(64), nn.Linear(64, 64)
        self.register_buffer("seen", torch.zeros(50, dtype=torch.int64))

    def forward(self, ids):
        x = self.norm(self.embed(ids))
        heads = self.mix(x).view(1, -1, 2, 32).transpose(1, 2)
        y = F.scaled_dot_product_attention(heads, heads, heads).transpose(1, 2).flatten(0, 1).flatten(1)
        self.seen.index_add_(0, ids, torch.ones_like(ids))
        return (y + x).t().contiguous(), x.float() @ x.float().t(), ids.sort().values.cumsum(0), self.seen + 0


def tour():
    torch.manual_seed(0)
    return Tour().bfloat16().eval()


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cuda")
    program = torch.export.export(tour(), (torch.arange(9),), dynamic_shapes=({0: Dim.DYNAMIC},))
    torch.export.save(program, folder / "tour.pt2")
    done = compile_for_cuda(folder / "tour.pt2", folder / "tour.so")
    assert done.returncode == 0, done.stderr
    return folder / "tour.so"


def assert_like_eager(results, eager, ids):
    with torch.no_grad():
        for got, want in zip(results, eager(ids.cpu()), strict=True):
            torch.testing.assert_close(got.cpu(), want, rtol=0.04, atol=0.25 if want.is_floating_point() else 0)


def test_a_check_of_an_input_runs_before_other_work(tmp_path):
    class Loss(nn.Module):
        def forward(self, scores, targets):
            return F.cross_entropy(scores, targets, reduction="none")

    program = torch.export.export(Loss(), (torch.randn(4, 99), torch.arange(4)))
    torch.export.save(program, tmp_path / "loss.pt2")
    done = compile_for_cuda(tmp_path / "loss.pt2", tmp_path / "loss.so", "--emit-source", tmp_path)
    assert done.returncode == 0, done.stderr
    kernels = (tmp_path / "kernels.cu").read_text().split("__global__")[1:]
    assert [("fail_check" in kernel, "reduce" in kernel) for kernel in kernels] == [(True, False), (False, True)]


def test_a_library_links_no_cuda_library(path):
    needed = subprocess.run(["ldd", path], capture_output=True, text=True, check=True).stdout
    assert "libc.so" in needed
    assert "libcu" not in needed


@pytest.mark.skipif(torch.cuda.is_available() or bool(shutil.which("nvidia-smi")), reason="there is a GPU")
def test_loading_without_a_gpu_says_what_is_missing(path):
    with pytest.raises(ingot.Error, match=r"libcuda|CUDA cannot"):
        ingot.load(path)


@pytest.mark.parametrize("architecture", ["75", "ninety"])
def test_an_unusable_architecture_is_named(tmp_path, architecture):
    done = compile_for_cuda(MLP, tmp_path / "mlp.so", "--cuda-arch", architecture)
    assert done.returncode in (1, 2)
    assert architecture in done.stderr
    assert not (tmp_path / "mlp.so").exists()


@needs_gpu
def test_replays_follow_new_addresses_shapes_and_streams(path):
    model, eager = ingot.load(path), tour()
    streams = [torch.cuda.default_stream(), torch.cuda.Stream()]
    calls = []
    for turn, length in enumerate([9, 9, 9, 70, 9, 70, 70, 10, 9, 10, 10]):
        with torch.cuda.stream(streams[turn // 4 % 2]):
            ids = torch.randint(50, (length + 1,), device="cuda")[turn % 2 :][:length]
            calls.append((model(ids), ids))
    torch.cuda.synchronize()
    for results, ids in calls:
        assert_like_eager(results, eager, ids)


@needs_gpu
def test_a_lone_kernel_follows_addresses_that_stay_or_change(tmp_path):
    ingot.compile(torch.export.export(nn.ReLU(), (torch.randn(99),)), tmp_path / "relu.so", device="cuda")
    model, inputs = ingot.load(tmp_path / "relu.so"), torch.empty(2, 128, device="cuda")
    for which in [0, 0, 0, 0, 0, 1, 0, 1, 1, 1, 1, 0]:
        x = inputs[which, :99].normal_()
        assert torch.equal(model(x).cpu(), x.cpu().relu())


@needs_gpu
def test_a_bad_index_is_refused_and_changes_nothing_even_in_a_replay(path):
    model, eager = ingot.load(path), tour()
    ids = torch.arange(9, device="cuda")
    for _ in range(3):
        assert_like_eager(model(ids), eager, ids)
        with pytest.raises(ingot.Error, match="56"):
            model(ids * 7)
    assert_like_eager(model(ids), eager, ids)


@needs_gpu
def test_a_deferred_check_is_reported_once_by_the_next_call_or_by_wait(path):
    model, eager = ingot.load(path, defer_checks=True), tour()
    ids = torch.arange(9, device="cuda")
    for report in (model.wait, lambda: model(ids)) * 2:
        assert_like_eager(model(ids), eager, ids)
        model(ids * 7)
        with pytest.raises(ingot.Error, match=r"previous call.*56"):
            report()
    assert_like_eager(model(ids), eager, ids)
    model.wait()


def test_division_is_exact(tmp_path):
    class Divide(torch.nn.Module):
        def forward(self, x):
            return x[:, None] / x

    x = torch.cat([torch.tensor([0, 1e-45, 1e-39, 3, 3e38, torch.inf, torch.nan]), torch.randn(50).exp()])
    x = torch.cat([x, -x])
    library = cuda_library(torch.export.export(Divide(), (x,)), tmp_path)
    skip_without_gpu()
    got, want = ingot.load(library)(x.cuda()).cpu(), Divide()(x)
    assert torch.equal(got.isnan(), want.isnan())
    assert torch.equal(got.view(torch.int32)[~want.isnan()], want.view(torch.int32)[~want.isnan()])


def test_sigmoid_and_silu_hold_their_bounds_over_the_whole_range(tmp_path):
    class Both(torch.nn.Module):
        def forward(self, x):
            return x.sigmoid(), torch.nn.functional.silu(x)

    edges = torch.tensor([0, 1e-42, -1e-30, 3e38, -3e38, -200, torch.inf, -torch.inf, torch.nan])
    x = torch.cat([edges, torch.linspace(-88.7, 88.7, 100_001)])
    library = cuda_library(torch.export.export(Both(), (x,)), tmp_path)
    skip_without_gpu()
    for got, want in zip(ingot.load(library)(x.cuda()), Both()(x.double()), strict=True):
        torch.testing.assert_close(got[: len(edges)].cpu(), want[: len(edges)].float(), rtol=0, atol=0, equal_nan=True)
        error = ((got.cpu() - want) / want)[len(edges) :].nan_to_num().abs()
        assert (error <= (8 + 1.2 * x[len(edges) :].abs()) * torch.finfo(torch.float32).eps).all()


@needs_gpu
def test_products_are_in_tf32_only_when_asked(tmp_path):
    torch.manual_seed(0)
    layer, x = nn.Linear(512, 512, bias=False), torch.randn(512, 512)
    program, exact = torch.export.export(layer, (x,)), x.double() @ layer.weight.double().t()

    def error(tf32):
        ingot.compile(program, tmp_path / "layer.so", device="cuda", tf32=tf32)
        return (ingot.load(tmp_path / "layer.so")(x.cuda()).cpu() - exact).norm() / exact.norm()

    assert error(tf32=False) < 1e-5 < error(tf32=True) < 2e-3


@needs_gpu
def test_a_call_can_be_part_of_the_callers_graph(path):
    model, eager = ingot.load(path), tour()
    ids = torch.arange(9, device="cuda")
    assert_like_eager(model(ids), eager, ids)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        results = model(ids)
    for _ in range(2):
        ids += 5
        graph.replay()
        assert_like_eager(results, eager, ids)


@needs_gpu
def test_code_for_the_oldest_architecture_runs_on_this_gpu(path):
    """A later generation compiles the PTX."""
    oldest = path.with_name("oldest.so")
    assert compile_for_cuda(path.with_suffix(".pt2"), oldest, "--cuda-arch", "80").returncode == 0
    model, eager = ingot.load(oldest), tour()
    for length in (9, 3000):
        ids = torch.randint(50, (length,), device="cuda")
        assert_like_eager(model(ids), eager, ids)


@needs_gpu
def test_the_command_line_runs_a_library(tmp_path):
    assert compile_for_cuda(MLP, tmp_path / "mlp.so").returncode == 0
    subprocess.run(["ingot", "bench", tmp_path / "mlp.so"], check=True)
