"""Large factorisations, whose panels must meet at every size and however many blocks share a matrix."""

import pytest
import torch
from torch import linalg
from torch.export import Dim

import ingot
from cuda_tools import cuda_library, skip_without_gpu


class Factorise(torch.nn.Module):
    def forward(self, x, positive, sides):
        return (
            *linalg.lu(x),
            *linalg.qr(x),
            linalg.cholesky(positive),
            linalg.solve_triangular(positive, sides, upper=True),
            linalg.solve(positive, sides),
        )


def operands(count, rows, columns, dtype):
    x = torch.randn(count, rows, columns, dtype=dtype)
    square = torch.randn(count, columns, columns, dtype=dtype)
    return x, square @ square.mT / columns + torch.eye(columns), torch.randn(count, columns, rows % 150, dtype=dtype)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_factors_multiply_back(tmp_path, dtype):
    torch.manual_seed(0)
    shapes = [dict.fromkeys(range(3), Dim.AUTO)] * 3
    program = torch.export.export(Factorise(), operands(2, 40, 30, dtype), dynamic_shapes=shapes)
    library = cuda_library(program, tmp_path)
    skip_without_gpu()
    model = ingot.load(library)
    limit = 3000 * torch.finfo(dtype).eps
    for sizes in ((2, 302, 97), (140, 200, 193), (3, 777, 513), (2, 2999, 160), (2, 1202, 1100), (2, 20002, 650)):
        x, positive, sides = (each.cuda() for each in operands(*sizes, dtype))
        order, lower, upper, q, r, root, above, solution = model(x, positive, sides)
        assert lower.abs().max() == 1  # Each pivot was the largest.
        identity = torch.eye(sizes[2], dtype=dtype, device="cuda").expand_as(positive)
        for got, want in (
            (lower @ upper, order.mT @ x),
            (q @ r, x),
            (q.mT @ q, identity),
            (root @ root.mT, positive),
            (positive.triu() @ above, sides),
            (positive @ solution, sides),
        ):
            torch.testing.assert_close(got, want, rtol=0, atol=limit * want.abs().max().item())
