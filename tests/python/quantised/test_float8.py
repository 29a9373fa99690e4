"""Float8 is a type like any other: in inputs, outputs, constants and conversions."""

import numpy as np
import pytest
import torch

from exports import compiled

TYPES = [torch.float8_e4m3fn, torch.float8_e5m2, torch.float8_e8m0fnu]


def assert_same(ours, theirs):
    assert ours.dtype == theirs.dtype
    torch.testing.assert_close(ours.float(), theirs.float(), rtol=0, atol=0, equal_nan=True)


@pytest.mark.parametrize("dtype", TYPES, ids=str)
def test_conversions_round_as_eager_does(tmp_path, dtype):
    def convert(narrow, wide):
        return narrow.float(), wide.to(dtype), wide.to(dtype).double(), torch.full((3,), 0.3).to(dtype), narrow[1::2]

    every = torch.arange(256, dtype=torch.uint8).view(dtype)
    ties = torch.arange(-(2**15), 2**15, dtype=torch.int16).view(torch.bfloat16).float()
    wide = torch.cat([ties, ties.nextafter(ties * 2), ties.nextafter(ties / 2)])
    if torch.tensor(1e3).to(dtype).float().isnan():  # Before 2.13, eager has no one answer for these.
        wide = wide.clamp(-448, 448)
    for ours, theirs in zip(compiled(tmp_path, convert, (every, wide))(every, wide), convert(every, wide), strict=True):
        assert_same(ours, theirs)


def test_numpy_arrays_go_in_and_come_out(tmp_path):
    import ml_dtypes

    model = compiled(tmp_path, lambda x: (x.float() * 2).to(torch.float8_e5m2), (torch.ones(3).to(TYPES[0]),))
    result = model(np.array([1, -3, 0.5], ml_dtypes.float8_e4m3fn))
    assert result.dtype == ml_dtypes.float8_e5m2
    assert result.astype(np.float32).tolist() == [2, -6, 1]
