"""Complex numbers."""

import subprocess

import numpy as np
import pytest
import torch
from torch import nn
from torch.export import Dim
from torch.nn import functional as F

import ingot
import targets


class Rows(nn.Module):
    def __init__(self, rows):
        super().__init__()
        self.rows = rows

    def forward(self, *args):
        return {name: row(*args) for name, row in self.rows.items()}


def compiled(module, folder, example, shapes=None, core=False):
    program = torch.export.export(module, example, dynamic_shapes=shapes)
    program = program.run_decompositions() if core else program
    ingot.compile(program, folder / "model.so", **targets.compile_options(targets.chosen_target("x86-64-v3")))
    return targets.load(folder / "model.so")


def assert_near(actual, expected, tolerance=2e-5):
    for name, wanted in expected.items():
        scale = float(wanted.abs().nan_to_num(0, 0).max()) if wanted.numel() and wanted.dtype != torch.bool else 0
        close = {"rtol": 0, "atol": tolerance * scale, "equal_nan": True}
        torch.testing.assert_close(actual[name], wanted.resolve_conj(), **close, msg=lambda m, n=name: f"{n}: {m}")


def written(a, b, x):
    a = a.clone()
    a[1:, 2] = b[1:, 0]
    a.imag[0] += x[0]
    a.t()[3].mul_(2j)
    torch.view_as_real(a)[:, 1, 0] = 7
    return a


UNARY = "abs angle conj_physical cos cosh exp isfinite isreal log log10 neg reciprocal rsqrt sgn sigmoid sin sinh sqrt"
ALGEBRA = {name: lambda a, b, x, name=name: getattr(a, name)() for name in f"{UNARY} square tan tanh".split()} | {
    "sums": lambda a, b, x: a + 2 * b - x + (1 - 3j) - (x - a).sum(0) + b[0].mean() + a.cumsum(1),
    "products": lambda a, b, x: a * b * x * 1j,
    "quotients": lambda a, b, x: a / b + x / a + a / 3 + 2j / b,
    "powers": lambda a, b, x: a**2 + a**-0.5 + a**1.7 + a**b + 2**a,
    "comparisons": lambda a, b, x: (a == a.conj()) | (a != b),
    "made": lambda a, b, x: torch.polar(x, x + 1) + torch.complex(x, x[0]) + x.to(a.dtype),
    "parts": lambda a, b, x: a.real - a.conj().imag + torch.view_as_real(b).flatten(1)[:, ::2] + a.to(x.dtype),
    "pairs": lambda a, b, x: torch.view_as_complex(x.unflatten(1, (2, 2))),
    "views": lambda a, b, x: torch.cat([*a.t().reshape(-1, 2).flip(0).unbind(1), x[:, 0], b[None, :, 1].squeeze(0)]),
    "picked": lambda a, b, x: torch.where(x > 0, a, 1j)[x.argmax(1) % 2].masked_fill(x < -1, 2 - 1j),
    "padded": lambda a, b, x: F.pad(a, (1, 2), value=3.0).roll(2, 1),
    "filled": lambda a, b, x: torch.ones_like(a) + a.new_zeros(4) + torch.full_like(b, 1 + 2j),
    "matrices": lambda a, b, x: a.mH @ b + F.linear(a[:1], b[:1], a[0, :1]) + torch.addmm(a[0], b.T, a),
    "einsum": lambda a, b, x: torch.einsum("ni,nj,nk->ijk", a, b, a),
    "norm": lambda a, b, x: torch.linalg.vector_norm(a, dim=1),
    "written": written,
}


def operands(rows, dtype):
    return (
        torch.randn(rows, 4, dtype=dtype),
        torch.randn(rows, 4, dtype=dtype),
        torch.randn(rows, 4).to(dtype.to_real()),
    )


@pytest.mark.filterwarnings("ignore:Casting complex")
@pytest.mark.parametrize(("dtype", "core"), [(torch.complex64, False), (torch.complex128, True)])
def test_algebra(dtype, core, tmp_path, monkeypatch):
    monkeypatch.setattr(torch.backends.opt_einsum, "enabled", False)  # It would fix the example's sizes.
    torch.manual_seed(0)
    model = compiled(Rows(ALGEBRA), tmp_path, operands(3, dtype), [({0: Dim.AUTO},) * 3], core)
    for rows in (3, 37):
        a, b, x = operands(rows, dtype)
        for args in ((a, b, x), (a.conj(), b.t().contiguous().t(), x)):
            assert_near(model(*args), Rows(ALGEBRA)(*args), 2e-5 if dtype == torch.complex64 else 1e-12)


def test_extremes_neither_overflow_nor_vanish(tmp_path):
    rows = {name: getattr(torch, name) for name in ("abs", "sqrt", "reciprocal", "sgn", "log", "angle")}
    z = torch.tensor([3e30 + 4e30j, -3e-30 + 4e-30j, -4 + 0j, complex(-4, -0.0), 1 + 1e-4j, 2j])
    results = compiled(Rows(rows), tmp_path, (z,))(z)
    torch.testing.assert_close(results, Rows(rows)(z), rtol=1e-5, atol=0)


class Oscillator(nn.Module):
    def __init__(self):
        super().__init__()
        self.turn = nn.Buffer(torch.polar(torch.ones(3, 2), torch.rand(3, 2)).t())
        self.memory = nn.Buffer(torch.ones(2, 3, dtype=torch.complex64))

    def forward(self, z):
        self.memory.mul_(self.turn).add_(z)
        return self.memory * 2


def test_complex_weights_state_and_hosts(tmp_path):
    module, z = Oscillator(), torch.randn(2, 3, dtype=torch.complex64)
    torch.export.save(torch.export.export(module, (z,)), tmp_path / "model.pt2")
    ingot.compile(tmp_path / "model.pt2", tmp_path / "model.so")
    model, first = ingot.load(tmp_path / "model.so"), module(z)
    (leaf,) = model.signature["entries"][0]["inputs"]
    assert (leaf["dtype"], leaf["shape"]) == ("complex64", [2, 3])
    torch.testing.assert_close(model(z), first)
    np.testing.assert_allclose(model(z.numpy()), module(z), atol=1e-5)
    torch.testing.assert_close(model.state["memory"], torch.view_as_real(module.memory))
    torch.testing.assert_close(model.batch([model.new_state() for _ in "ab"], torch.stack([z, z]))[1], first)
    with pytest.raises(ingot.Error, match="is float32 but must be complex64"):
        model(z.real)
    np.save(tmp_path / "z.npy", z.numpy().astype(">c8"))
    for result, status in ((first, 0), (first.conj(), 1)):
        np.save(tmp_path / "y.npy", result.resolve_conj().numpy())
        command = ["ingot", "run", "model.so", "--input", "z.npy", "--expect", "y.npy"]
        assert subprocess.run(command, cwd=tmp_path, capture_output=True).returncode == status


@pytest.mark.parametrize("function", [torch.linalg.det, lambda z: z.view(torch.float32), lambda z: z.prod()])
def test_other_operators_are_refused_by_name(function, tmp_path):
    with pytest.raises(ingot.Error, match=r"(?s)aten\..*not supported for complex numbers.*test_complex.py"):
        compiled(Rows({"it": function}), tmp_path, (torch.randn(2, 2, dtype=torch.complex64),))
