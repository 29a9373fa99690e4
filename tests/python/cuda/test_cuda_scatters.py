"""Scatters whose indices collide, for CUDA. Without a GPU they are only compiled."""

import pytest
import torch

import targets
from cuda_tools import cuda_library, skip_without_gpu
from programs import Function


def combined(x, index):
    start = x.new_full((301, 3), -0.0).index_fill(0, index[:1], torch.nan)
    extremes = [start.index_reduce(0, index, x, how) for how in ("amax", "amin")]
    return start.index_add(0, index, x), *extremes


@pytest.mark.filterwarnings("ignore:index_reduce")
@pytest.mark.parametrize("architecture", ["80", "90"])
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_whole_numbers_combine_exactly_and_leave_their_neighbours(dtype, architecture, tmp_path):
    args = torch.randint(-3, 4, (9000, 3)).to(dtype), 2 * torch.randint(151, (9000,))
    cuda_library(torch.export.export(Function(combined), args), tmp_path, architecture)
    skip_without_gpu()
    results = targets.load(tmp_path / "model.so")(*args)
    torch.testing.assert_close(results, combined(*args), rtol=0, atol=0, equal_nan=True)
    assert results[0][1::2].signbit().all()
