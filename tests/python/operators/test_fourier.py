"""Fourier transforms: by each device's kernel, and composed of products."""

import subprocess

import pytest
import torch
from torch import fft
from torch.export import Dim

import ingot
import targets
from cuda_tools import cuda_library, skip_without_gpu
from test_complex import Rows, assert_near, compiled


def composed(module, folder, example, shapes):
    torch.export.save(torch.export.export(module, example, dynamic_shapes=shapes), folder / "model.pt2")
    options = ["--cpu=v3", f"--cost=composed_fourier={2**30}", "--verbose"]
    done = subprocess.run(
        ["ingot", "compile", "model.pt2", "-o", "model.so", *options], cwd=folder, capture_output=True
    )
    assert b"composed; not FFT" in done.stderr and b": FFT" not in done.stderr
    return ingot.load(folder / "model.so")


def transforms_of(length):
    return {
        f"fft {length}": lambda z: fft.fft(z, length),
        f"rfft {length}": lambda z: fft.rfft(z.real, length, norm="ortho"),
        f"irfft {length}": lambda z: fft.irfft(z, length),
    }


FIXED = {
    name: row for length in (1, 2, 63, 127, 400, 1031, 2 * 131, 70000) for name, row in transforms_of(length).items()
}
FRAMES = {
    "stft": lambda z: torch.stft(z.real, 100, 30, 64, torch.hann_window(64), normalized=True, return_complex=True),
    "complex stft": lambda z: torch.stft(z[0], 16, window=z[1, :16], center=False, return_complex=True),
    "istft": lambda z: torch.istft(z[:, :990].unflatten(1, (33, 30)), 64, 24, window=torch.hamming_window(64)),
    "long istft": lambda z: torch.istft(
        z[0, :160].view(16, 10), 16, window=torch.ones(16), length=45, return_complex=True
    ),
    "two axes": lambda z: fft.hfft2(fft.ifftn(z[:, :90].unflatten(1, (9, 10)), dim=(0, 2)), (7, 12)),
    "columns": lambda z: fft.fft2(z[:, :960].unflatten(1, (24, 40)), norm="ortho"),
    "hermitian": lambda z: fft.ihfft(z.imag, 30) + fft.fft(fft.hfft(z[:, :9]), 16),
    "mapped": lambda z: torch.vmap(lambda x: fft.rfft(x).abs())(z.real),
    "frequencies": lambda z: torch.cat([fft.fftfreq(7, 0.5), fft.fftfreq(4), fft.rfftfreq(6)]),
}


@pytest.mark.filterwarnings("ignore:The length of signal")
@pytest.mark.parametrize("build", [compiled, composed])
def test_transforms_of_fixed_lengths(build, tmp_path):
    module, make = Rows(FIXED | FRAMES), lambda rows: torch.randn(rows, 1000, dtype=torch.complex64)
    model = build(module, tmp_path, (make(3),), [({0: Dim.AUTO(max=99)},)])
    for z in (make(2), make(19)):
        assert_near(model(z), module(z), 3e-6)
    assert not model(z)["rfft 400"].imag[:, [0, -1]].any()


ANY_LENGTH = {
    "ifft": fft.ifft,
    "of reals": lambda z: fft.fft(z.real),
    "columns": lambda z: fft.fft(z, dim=0),
    "filtered": lambda z: fft.irfft(fft.rfft(z.real, 2 * z.shape[1]) ** 2),
}


@pytest.mark.parametrize(
    ("build", "dtype"), [(compiled, torch.complex64), (compiled, torch.complex128), (composed, torch.complex64)]
)
def test_transforms_of_any_length(build, dtype, tmp_path):
    module = Rows(ANY_LENGTH)
    model = build(module, tmp_path, (torch.randn(3, 10, dtype=dtype),), [({1: Dim.AUTO(max=2**20)},)])
    for length in (2, 31, 32, 33, 127, 131, 17 * 19, 512, 1009, 3 * 4096, 100_003):
        z = torch.randn(3, length, dtype=dtype)
        assert_near(model(z), module(z), 3e-6 if dtype == torch.complex64 else 1e-13)


def test_they_compile_for_a_gpu(tmp_path):
    rows = {"ifft": fft.ifft, "rfft": lambda z: fft.rfft(z.real, 400), "product": lambda z: z.exp() * z.flip(0)}
    z = torch.randn(3, 77, dtype=torch.complex64)
    cuda_library(torch.export.export(Rows(rows), (z,), dynamic_shapes=[({1: Dim.AUTO},)]), tmp_path)
    skip_without_gpu()
    assert_near(targets.load(tmp_path / "model.so")(z), Rows(rows)(z))


@pytest.mark.parametrize("dtype", [torch.complex64, torch.complex128])
def test_the_gpus_kernel(dtype, tmp_path):
    lengths = (2, 15, 62, 400, 1031, 8192, 3**9) if dtype == torch.complex64 else (6, 77, 20000)
    rows = {name: row for length in lengths for name, row in transforms_of(length).items()}
    rows |= {name: FRAMES[name] for name in ("two axes", "columns")}
    shapes = [({0: Dim.AUTO(max=99)},)]
    cuda_library(torch.export.export(Rows(rows), (torch.randn(3, 1000, dtype=dtype),), dynamic_shapes=shapes), tmp_path)
    skip_without_gpu()
    model = targets.load(tmp_path / "model.so")
    for z in (torch.randn(count, 1000, dtype=dtype) for count in (2, 19)):
        assert_near(model(z), Rows(rows)(z), 3e-6 if dtype == torch.complex64 else 1e-13)
