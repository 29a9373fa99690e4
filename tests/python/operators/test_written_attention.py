"""Attention that a model spells out becomes the fused kernel where that means the same, and only there."""

import math

import pytest
import torch
import torch.nn.functional as F
from torch.export import Dim

import ingot
from exports import saved

INF = float("inf")
LOWEST = torch.finfo(torch.float32).min


def by_bmm(q, k, v, seen, bias):
    scores = torch.bmm(q.flatten(0, 1), k.flatten(0, 1).mT)
    return torch.bmm(scores.softmax(-1), v.flatten(0, 1))


def by_exp(q, k, v, seen, bias):
    scores = q @ k.mT - bias
    powers = (scores - scores.amax(-1, keepdim=True)).exp()
    return powers / powers.sum(-1, keepdim=True) @ v


def returning_weights(q, k, v, seen, bias):
    weights = (q @ k.mT * 0.75).softmax(-1)
    return weights @ v, weights


FUSED = {
    "scaled": lambda q, k, v, seen, bias: (q @ k.mT / math.sqrt(8)).softmax(-1) @ v,
    "hidden": lambda q, k, v, seen, bias: (q @ k.mT * 0.5).masked_fill(~seen, -INF).softmax(-1) @ v,
    "filled": lambda q, k, v, seen, bias: (q @ k.mT * 0.4).masked_fill(seen == 0, -1e9).softmax(-1) @ v,
    "lowest": lambda q, k, v, seen, bias: (torch.where(seen, q @ k.mT * 0.3, LOWEST) + bias).softmax(-1) @ v,
    "both": lambda q, k, v, seen, bias: ((q @ k.mT + bias) * 0.2).masked_fill(~seen, -INF).softmax(-1) @ v,
    "tempered": lambda q, k, v, seen, bias: (q @ k.mT * bias[:, :1, :1].exp()).softmax(-1) @ v,
    "sdpa": lambda q, k, v, seen, bias: F.scaled_dot_product_attention(q, k, v, seen),
    "softly_filled": lambda q, k, v, seen, bias: (q @ k.mT).masked_fill(~seen, -2).softmax(-1) @ v,
    "capped": lambda q, k, v, seen, bias: (q @ k.mT).tanh().softmax(-1) @ v,
    "scaled_by_key": lambda q, k, v, seen, bias: (q @ k.mT * bias).softmax(-1) @ v,
    "bmm": by_bmm,
    "exp": by_exp,
}
UNFUSED = {
    "over_queries": lambda q, k, v, seen, bias: (q @ k.mT).softmax(-2) @ v,
    "masked_after": lambda q, k, v, seen, bias: (q @ k.mT * 0.1).softmax(-1).masked_fill(~seen, 0) @ v,
    "returning_weights": returning_weights,
}


def arguments(batch, queries, keys):
    q, k, v = (torch.randn(batch, n, 3, 8).transpose(1, 2) for n in (queries, keys, keys))
    seen = torch.rand(batch, 1, queries, keys) < 0.7
    seen[0, 0, 0] = False  # Each spelling gives something else for a query that sees no key.
    return q.contiguous(), k.contiguous(), v.contiguous(), seen, torch.randn(3, queries, keys)


@pytest.mark.parametrize("core", [False, True])
def test_spellings_of_attention(core, tmp_path):
    def every_spelling(q, *rest):
        return [spelling(q * (1 + n / 16), *rest) for n, spelling in enumerate((FUSED | UNFUSED).values())]

    torch.manual_seed(0)
    axes = (0, 2), (0, 2), (0, 2), (0, 2, 3), (1, 2)
    dynamic = [dict.fromkeys(each, Dim.DYNAMIC) for each in axes]
    archive = saved(tmp_path, every_spelling, arguments(2, 5, 7), dynamic, core=core)
    ingot.compile(archive, tmp_path / "model.so", cpu="x86-64-v3", emit_source=tmp_path)
    assert (tmp_path / "entry_0.2.rewritten.txt").read_text().count("= attention") == len(FUSED)
    model = ingot.load(tmp_path / "model.so")
    for sizes in (2, 5, 7), (1, 2, 3), (3, 70, 150):
        args = arguments(*sizes)
        torch.testing.assert_close(model(*args), every_spelling(*args), rtol=1e-4, atol=1e-4, equal_nan=True)
