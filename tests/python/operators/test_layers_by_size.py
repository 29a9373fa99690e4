"""Convolutions, recurrent layers and antialiased resizing, on both sides of each choice that the GPU's kernels make.

With INGOT_TEST_TARGET=cuda the tables run in every type. Without a GPU, one layer for each kernel is only compiled.
"""

import re

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.export import Dim

import ingot
import targets
from cuda_tools import compile_for_cuda
from tables import check_results

TARGET = targets.chosen_target(targets.LEVELS_HERE[-1])
DTYPES = [torch.float32, torch.bfloat16, torch.float16] if TARGET == "cuda" else [torch.float32]
in_each_type = pytest.mark.parametrize("dtype", DTYPES, ids=str)

# Each table has the sizes of its calls, as batch and space, and the axes among them that are dynamic.
CONVOLUTIONS = {
    "depthwise": (
        [(2, 14, 21), (1, 14, 21), (200, 14, 21)],
        [0],
        {
            "large": nn.Conv2d(96, 96, 7, padding=3, groups=96),
            "wider_than_the_image": nn.Conv2d(32, 32, (3, 31), padding=(1, 15), groups=32),
            "strided": nn.Conv2d(58, 58, 5, 2, 2, groups=58, bias=False),
            "dilated_and_odd": nn.Conv2d(33, 33, 3, (1, 2), (2, 4), (2, 3), groups=33),
            "multiplier": nn.Conv2d(16, 48, 3, padding=1, groups=16),
            "fours": nn.Conv2d(128, 128, 3, padding=1, groups=32),
        },
    ),
    "grouped": (
        [(2, 9, 11), (1, 3, 4), (37, 19, 23)],
        [0, 2, 3],
        {
            "depthwise": nn.Conv2d(64, 64, (2, 4), padding="same", groups=64),
            "sixteens": nn.Conv2d(128, 128, 3, padding=1, groups=8),
            "unaligned": nn.Conv2d(30, 21, 3, 2, 1, groups=3),
            "several_tiles": nn.Conv2d(48, 208, 3, padding=2, dilation=2, groups=2),
            "wide": nn.Conv2d(64, 256, 3, padding=1, groups=2, bias=False),
            "few_filters": nn.Conv2d(40, 3, 3, padding=1),
            "one_dilated_filter": nn.Conv2d(17, 1, (2, 3), padding=(0, 5), dilation=(1, 3)),
        },
    ),
    "few_terms": (
        [(2, 40, 45), (1, 9, 17), (150, 33, 38)],
        [0, 2, 3],
        {
            "stem": nn.Conv2d(3, 64, 7, 2, 3),
            "dilated_stem": nn.Conv2d(3, 20, (3, 4), 1, (1, 4), (1, 2)),
            "patches": nn.Conv2d(3, 136, (2, 8), (2, 8)),
            "grey": nn.Conv2d(1, 96, 5, 2, 2, bias=False),
            "expanding": nn.Conv2d(16, 100, 1),
            "projecting": nn.Conv2d(96, 24, 1, 2),
            "slim": nn.Conv2d(26, 26, 3, padding=1),
        },
    ),
    "volumes": (
        [(2, 5, 6, 7), (1, 3, 6, 7), (23, 25, 6, 7)],
        [0, 2],
        {
            "narrow": nn.Conv3d(32, 32, 3, padding=1),
            "wide": nn.Conv3d(12, 72, (3, 1, 2), (2, 1, 1), (2, 0, 1), (2, 1, 1)),
            "depthwise": nn.Conv3d(24, 24, 3, (1, 2, 1), 1, groups=24),
            "few_filters": nn.Conv3d(32, 2, 3, padding=(1, 0, 2)),
            "transposed": nn.ConvTranspose3d(16, 8, 2, 2),
        },
    ),
    "signals": (
        [(2, 50), (1, 9), (9, 3001)],
        [0, 2],
        {
            "long": nn.Conv1d(64, 64, 67, padding=33, groups=64),
            "one_filter": nn.Conv1d(32, 1, 7, padding=3),
            "grouped": nn.Conv1d(96, 96, 16, 4, 8, groups=2),
            "transposed": nn.ConvTranspose1d(32, 16, 16, 8, 4),
            "transposed_depthwise": nn.ConvTranspose1d(24, 24, 12, 2, 5, groups=24),
        },
    ),
    "transposed": (
        [(2, 5, 6), (1, 4, 2), (11, 17, 30)],
        [0, 2, 3],
        {
            "even": nn.ConvTranspose2d(16, 24, 4, 2, 1),
            "uneven": nn.ConvTranspose2d(16, 12, (3, 2), 2, (1, 0), (1, 0), groups=2),
            "by_phases": nn.ConvTranspose2d(16, 24, 5, 2, 2, 1),
            "by_phases_in_groups": nn.ConvTranspose2d(12, 16, (7, 4), (3, 1), (4, 1), (2, 0), groups=2),
            "by_phases_unpadded": nn.ConvTranspose2d(8, 8, (4, 7), 2, bias=False),
            "with_gaps": nn.ConvTranspose2d(8, 8, (2, 1), (3, 1), output_padding=(2, 0)),
            "dilated": nn.ConvTranspose2d(8, 40, 3, 1, (3, 0), dilation=2, bias=False),
            "strided_and_dilated": nn.ConvTranspose2d(8, 8, 2, 2, dilation=2),
        },
    ),
}


class Convolutions(nn.ModuleDict):
    """Each layer takes the first channels, and has an epilogue with an operand for each filter."""

    def forward(self, x):
        results = {}
        for name, layer in self.items():
            y = layer(x[:, : layer.in_channels])
            scale = layer.scale.view(-1, *[1] * (x.dim() - 2))
            results[name] = y, (y * scale).relu()
        return results


def small_integers(*shape, dtype):
    return torch.randint(-4, 5, shape).to(dtype)


def run(module, example, dynamic, folder):
    shapes = tuple(dict.fromkeys(axes, Dim.DYNAMIC) for axes in dynamic)
    torch.export.save(torch.export.export(module, example, dynamic_shapes=shapes), folder / "model.pt2")
    ingot.compile(folder / "model.pt2", folder / "model.so", **targets.compile_options(TARGET))
    return targets.load(folder / "model.so")


@in_each_type
@pytest.mark.parametrize("table", CONVOLUTIONS)
@torch.no_grad()
def test_sums_of_integers_are_exact_and_a_nan_stays_within_its_windows(table, dtype, tmp_path):
    torch.manual_seed(0)
    sizes, dynamic, layers = CONVOLUTIONS[table]
    module = Convolutions(layers)
    for layer in layers.values():
        layer.scale = nn.Parameter(torch.tensor([-2.0, 0.5, 1.0]).repeat(99)[: layer.out_channels])
        for parameter in filter(torch.is_tensor, (layer.weight, layer.bias)):
            parameter.data = small_integers(*parameter.shape, dtype=dtype)
    channels = max(layer.in_channels for layer in layers.values())
    inputs = [small_integers(batch, channels, *space, dtype=dtype) for batch, *space in sizes]
    model = run(module.to(dtype), (inputs[0],), [dynamic], tmp_path)
    module.double()
    for x in inputs:
        x[0, 5].view(-1)[7 % x[0, 5].numel()] = torch.nan
        expected = {name: tuple(y.to(dtype) for y in both) for name, both in module(x.double()).items()}
        torch.testing.assert_close(model(x), expected, rtol=0, atol=0, equal_nan=True)


RECURRENT = {
    "lstm": nn.LSTM(24, 64, 2),
    "wide_lstm": nn.LSTM(24, 67, bidirectional=True),
    "gru": nn.GRU(24, 30),
    "odd_lstm": nn.LSTM(24, 21, bidirectional=True, batch_first=True),
    "wide_gru": nn.GRU(24, 300, bidirectional=True),
    "wider_than_registers": nn.RNN(24, 1100, bias=False),
    "relu": nn.RNN(24, 5, nonlinearity="relu"),
    "projected": nn.LSTM(24, 32, proj_size=8),
}


class Recurrent(nn.Module):
    def __init__(self, layer):
        super().__init__()
        self.layer = layer

    def forward(self, x, start):
        layer = self.layer
        first = start[: layer.num_layers * (1 + layer.bidirectional), :, : layer.hidden_size]
        hidden = first[..., : layer.proj_size or None].contiguous()
        state = (hidden, first * 2) if isinstance(layer, nn.LSTM) else hidden
        return layer(x.transpose(0, 1) if layer.batch_first else x, state)


@in_each_type
@pytest.mark.parametrize("name", RECURRENT)
@torch.no_grad()
def test_recurrent_layers_follow_float64(name, dtype, tmp_path):
    torch.manual_seed(0)
    module = Recurrent(RECURRENT[name]).eval()
    calls = [(torch.randn(6, n, 24).to(dtype), torch.randn(2, n, 1100).to(dtype)) for n in (3, 1, 17, 70)]
    calls[2][0][2, 1, 0] = torch.nan
    model = run(module.to(dtype), calls[0], [[1], [1]], tmp_path)
    module.double()
    tolerance = 1e-5 if dtype == torch.float32 else 4 * torch.finfo(dtype).eps
    for x, start in calls:
        expected = module(x.double(), start.double())
        torch.testing.assert_close(
            model(x, start), expected, rtol=tolerance, atol=tolerance, equal_nan=True, check_dtype=False
        )


@torch.no_grad()
def test_a_state_that_export_misrecords_may_be_returned_but_not_used(tmp_path, monkeypatch):
    def as_in_pytorch_2_11(*args, **options):
        outputs, state = torch._decomp.decompositions.one_layer_lstm(*args, **options)
        return outputs, tuple(part.reshape(1, *part.shape[-2:]) for part in state)

    class CountsRows(Recurrent):
        def forward(self, x, start):
            hidden = super().forward(x, start)[1][0]
            return hidden / hidden.shape[1]

    monkeypatch.setattr(torch._decomp.decompositions, "select_one_layer_lstm_function", lambda *_: as_in_pytorch_2_11)
    layer, args = nn.LSTM(24, 8), (torch.randn(6, 3, 24), torch.randn(1, 3, 8))
    torch.testing.assert_close(run(Recurrent(layer), args, [[], []], tmp_path)(*args), Recurrent(layer)(*args))
    with pytest.raises(ingot.Error, match="an axis too many"):
        run(CountsRows(layer), args, [[], []], tmp_path)


@pytest.mark.parametrize("dynamic", [(0,), (0, 2, 3)])
def test_antialiased_resizing_with_short_and_long_runs(dynamic, tmp_path):
    rows = {
        f"{mode} {size}": lambda x, mode=mode, size=size: F.interpolate(x, size, mode=mode, antialias=True)
        for mode, size in [("bilinear", (30, 50)), ("bicubic", (150, 41)), ("bilinear", (3, 2))]
    }
    sizes = [(2, 97, 300), (1, 97, 300), (24, 97, 300)] + ([(3, 20, 33)] if len(dynamic) > 1 else [])
    check_results(tmp_path, rows, lambda n, *space: (torch.randn(n, 3, *space),), [dynamic], sizes)


class EachKernel(nn.Module):
    def __init__(self):
        super().__init__()
        self.images = nn.Sequential(
            nn.Conv2d(64, 64, 3, groups=64), nn.Conv2d(64, 128, 3, groups=4), nn.ConvTranspose2d(128, 16, 2, 2)
        )
        self.volumes, self.steps = nn.Conv3d(16, 64, (2, 3, 3)), nn.GRU(16, 16)
        self.wide_steps = nn.GRU(16, 80)

    def forward(self, x):
        y = self.images(x)
        return self.volumes(y.unflatten(2, (2, -1))), self.wide_steps(self.steps(y.flatten(2).permute(2, 0, 1))[0])


def test_each_kind_compiles_to_its_own_gpu_kernel(tmp_path):
    program = torch.export.export(EachKernel().bfloat16().eval(), (torch.ones(2, 64, 8, 8).bfloat16(),))
    torch.export.save(program, tmp_path / "model.pt2")
    done = compile_for_cuda(tmp_path / "model.pt2", tmp_path / "model.so", "--cuda-arch=sm_80", "--verbose")
    assert done.returncode == 0, done.stderr
    assert re.findall(r"(?:convolution|recurrence) of [^:]*: ([^;\n]*)", done.stderr) == [
        "direct convolution",
        "narrow implicit GEMM",
        "implicit GEMM",
        "implicit GEMM",
        "persistent recurrence",
        "persistent recurrence",
    ]
