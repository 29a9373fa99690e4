"""Factorisations, solvers and gradients against eager, with dynamic batches and sides."""

import pytest
import torch
import torch.nn.functional as F
from torch import linalg
from torch.fx.experimental.proxy_tensor import make_fx

import ingot
import targets
from cuda_tools import cuda_library, skip_without_gpu
from tables import Table, check_results, compiled


def gram(a):
    return a @ a.mT + torch.eye(a.shape[-2], dtype=a.dtype)


def systems(batch, side, columns):
    return torch.randn(batch, side, side, dtype=torch.float64), torch.randn(batch, side, columns, dtype=torch.float64)


def eigen_identities(a):
    """The vectors' signs are not unique."""
    values, vectors = linalg.eigh(a)
    return values, vectors.mT @ vectors, vectors * values[..., None, :] @ vectors.mT


def svd_identities(a, is_full):
    u, values, vh = linalg.svd(a, bool(is_full))
    count = values.shape[-1]
    return values, u.mT @ u, vh @ vh.mT, u[..., :count] * values[..., None, :] @ vh[..., :count, :]


SQUARE = {
    "inverse": lambda a, b: linalg.inv(a),
    "negative power": lambda a, b: linalg.matrix_power(gram(a), -2),
    "solve": lambda a, b: (linalg.solve(a, b), linalg.solve(a, b.mT, left=False), linalg.solve(a, b[..., 0])),
    "determinant": lambda a, b: (linalg.det(a), *linalg.slogdet(a), torch.logdet(a)),
    "cholesky": lambda a, b: torch.cholesky_solve(b, linalg.cholesky(gram(a), upper=True), upper=True),
    "failed cholesky": lambda a, b: linalg.cholesky_ex(a + 1).info,
    "triangle": lambda a, b: linalg.solve_triangular(gram(a), b, upper=True),
    "exponential": lambda a, b: linalg.matrix_exp(a / 2),
    "eigenvalues": lambda a, b: linalg.eigvalsh(a, "U"),
    "eigenvectors": lambda a, b: eigen_identities(a),
}
OBLONG = {
    "lu": lambda a, b: linalg.lu(b),
    "qr": lambda a, b: (*linalg.qr(b), *linalg.qr(b, "complete")),
}
FIXED = {  # PyTorch exports these only with fixed sizes.
    "decomposition": lambda a, b: [
        svd_identities(x, full) for x in (b, b * 0, a[..., :1] @ b[:, :1]) for full in (0, 1)
    ],
    "singular values": lambda a, b: (linalg.svdvals(b), linalg.svdvals(b * 1e200) / 1e200),
    "norms": lambda a, b: (linalg.matrix_norm(b, "nuc"), linalg.matrix_norm(b, -2, keepdim=True)),
    "pseudo-inverse": lambda a, b: (linalg.pinv(b), linalg.pinv(b[..., :1] @ a[:, :1], rtol=1e-9)),
    "rank": lambda a, b: linalg.matrix_rank(b @ b.mT, rtol=1e-9),
}


@pytest.mark.parametrize("rows", [SQUARE, OBLONG], ids=["square", "oblong"])
def test_matrices_of_any_size(tmp_path, rows):
    sizes = [(2, 5, 3), (7, 2, 6), (3, 70, 33), (2, 9, 9), (2, 150, 170)]
    check_results(tmp_path, rows, systems, [(0, 1, 2), (0, 1, 2)], sizes, rtol=1e-8, atol=1e-8)


@pytest.mark.parametrize("size", [(2, 20, 7), (1, 6, 31)])
def test_matrices_of_less_than_full_rank(tmp_path, size):
    check_results(tmp_path, FIXED, systems, [(), ()], [size], rtol=1e-8, atol=1e-8)


def test_the_composed_forms(tmp_path):
    costs = "composed_matrix=99", "composed_spectrum=99"
    check_results(tmp_path, SQUARE | OBLONG | FIXED, systems, [(), ()], [(2, 20, 23)], 1e-8, 1e-8, costs)


def test_spectra_that_are_hard_to_find(tmp_path):
    side = 21
    steps, ones = torch.arange(side, dtype=torch.float64), torch.ones(side - 1, dtype=torch.float64)
    noise, grades = torch.randn(side, side, dtype=torch.float64), 10**-steps
    turn = linalg.qr(noise)[0]
    matrices = [
        (steps - 10).abs().diag() + ones.diag(1) + ones.diag(-1),  # Wilkinson's, whose values come in close pairs.
        ones.diag(1) + ones.diag(-1),
        ones.diag(1) + (steps % 3).diag(),
        torch.eye(side).roll(1, 0),
        turn * (steps // 7) @ turn.T,
        1 / (steps + steps[:, None] + 1),
        noise * grades * grades[:, None],
        noise * (grades * grades[:, None]).flip(0, 1) ** 9,
        noise * 0 + 1,
    ]
    rows = {"eigh": eigen_identities, "svd": lambda a: svd_identities(a, False)}
    check_results(tmp_path, rows, lambda: (torch.stack(matrices),), [()], [()], rtol=0, atol=1e-12)


@pytest.mark.parametrize("side", [8, 30])
def test_q_stays_orthogonal_where_the_columns_fade_to_subnormal_numbers(side, tmp_path):
    def make():
        return (torch.stack([torch.ones(side, side), torch.randn(side, side) * 1e-43]),)

    check_results(tmp_path, {"q": lambda a: (q := linalg.qr(a)[0]).mT @ q}, make, [()], [()])


def test_large_matrices_in_float32_and_under_vmap(tmp_path):
    def make(batch, side):
        return torch.randn(batch, side, side) / side**0.5 + 2 * torch.eye(side).roll(1, 0), torch.randn(batch, side, 70)

    rows = {name: SQUARE[name] for name in ("inverse", "solve", "cholesky", "triangle")} | {"qr": OBLONG["qr"]}
    rows["mapped"] = lambda a, b: torch.vmap(linalg.solve)(a, b)
    check_results(tmp_path, rows, make, [(), ()], [(5, 131)])


def test_small_fixed_matrices_in_float32(tmp_path):
    def make(batch):
        return torch.randn(batch, 3, 3) + 4 * torch.eye(3).roll(1, 0), torch.randn(batch, 3, 2)

    rows = {name: SQUARE[name] for name in ("inverse", "solve", "determinant", "cholesky")} | {"qr": OBLONG["qr"]}
    check_results(tmp_path, rows, make, [(0,), (0,)], [(5,), (100,)])


def test_a_matrix_that_eager_refuses_is_refused(tmp_path):
    rows = {"all": lambda a, b, c: (linalg.inv(a), linalg.cholesky(b), linalg.svdvals(c))}
    good = [torch.eye(6) for _ in range(3)]
    model = compiled(rows, tuple(good), [(), (), ()], tmp_path)
    bad = [(torch.ones(6, 6), "singular"), (-torch.eye(6), "minor of order 1"), (torch.eye(6) / 0, "not finite")]
    for at, (matrix, message) in enumerate(bad):
        with pytest.raises(ingot.Error, match=message):
            model(*good[:at], matrix, *good[at + 1 :])


def test_a_decomposed_program_keeps_its_checks(tmp_path):
    program = torch.export.export(Table({"inverse": linalg.inv}), (torch.eye(3),)).run_decompositions()
    ingot.compile(program, tmp_path / "model.so")
    model = ingot.load(tmp_path / "model.so")
    assert torch.equal(model(2 * torch.eye(3))["inverse"][0], torch.eye(3) / 2)
    with pytest.raises(ingot.Error, match="singular"):
        model(torch.ones(3, 3))


def test_they_compile_for_a_gpu(tmp_path):
    example = systems(2, 5, 3)
    cuda_library(torch.export.export(Table(SQUARE | OBLONG | FIXED), example), tmp_path)
    skip_without_gpu()
    results = targets.load(tmp_path / "model.so")(*example)
    torch.testing.assert_close(results, Table(SQUARE | OBLONG | FIXED)(*example), rtol=1e-8, atol=1e-8, equal_nan=True)


def test_each_kind_of_crew_on_a_gpu(tmp_path):
    """A block holds a matrix, or changes it in place, or several share it. Long columns are composed."""
    rows = {name: SQUARE[name] for name in ("solve", "cholesky", "failed cholesky", "eigenvectors")} | OBLONG
    rows["qr"] = lambda a, b: (*linalg.qr(b), *linalg.qr(b.mT))
    shapes = (dict.fromkeys(range(3), torch.export.Dim.DYNAMIC),) * 2
    cuda_library(torch.export.export(Table(rows), systems(2, 5, 3), dynamic_shapes=(shapes,)), tmp_path)
    skip_without_gpu()
    model = targets.load(tmp_path / "model.so")
    for size in [(7, 2, 6), (300, 9, 9), (3, 70, 33), (2, 113, 120), (2, 190, 200), (2, 3, 2100)]:
        example = systems(*size)
        torch.testing.assert_close(model(*example), Table(rows)(*example), rtol=1e-7, atol=1e-7)


def gradient_of(function):
    def row(x, weights):
        with torch.enable_grad():
            moved = x.detach().requires_grad_()
            return torch.autograd.grad((function(moved) * weights).sum(), moved)[0].detach()

    return make_fx(row, tracing_mode="symbolic")(torch.randn(4, 7), torch.randn(4, 7))


def test_gradients_of_activations(tmp_path):
    names = "tanh sigmoid silu mish gelu elu selu relu leaky_relu hardtanh softplus".split()
    functions = {name: getattr(F, name) for name in names} | {
        "tanh gelu": lambda x: F.gelu(x, approximate="tanh"),
        "log softmax": lambda x: x.log_softmax(-1),
        "parts": lambda x: x[:, 1:6:2].sum(1, keepdim=True) * x[:, -1, None],
    }
    rows = {name: gradient_of(function) for name, function in functions.items()}
    check_results(tmp_path, rows, lambda n: (torch.randn(n, 7) * 3, torch.randn(n, 7)), [(0,), (0,)], [(4,), (30,)])
