"""Rows that a mask hides from every output are not computed, and the results stay eager's."""

import pytest
import torch
from torch import nn
from torch.export import Dim
from torch.nn import functional as F

import ingot


class Encoder(nn.Module):
    def __init__(self, pool, adds_mask=False):
        super().__init__()
        self.pool, self.adds_mask, self.words = pool, adds_mask, nn.Embedding(50, 32)
        self.places = nn.Parameter(torch.randn(64, 32))
        self.layers = nn.ModuleList(nn.ModuleList([nn.Linear(32, 96), nn.Linear(32, 32)]) for _ in range(2))

    def forward(self, ids, mask):
        x, shows = self.words(ids) + self.places[: ids.shape[1]], mask[:, None, None]
        shows = (1 - shows) * torch.finfo().min if self.adds_mask else shows.bool()
        for project, mix in self.layers:
            heads = project(x).unflatten(2, (3, 2, 16)).permute(2, 0, 3, 1, 4)
            mixed = F.scaled_dot_product_attention(*heads, shows).transpose(1, 2).flatten(2)
            x = F.layer_norm(x + F.gelu(mix(mixed)), [32])
        return self.pool(x, mask)


POOLS = {
    "mean": lambda x, mask: (x * mask[..., None].float()).sum(1) / mask.sum(1, True).clamp(min=1),
    "largest": lambda x, mask: x.masked_fill(mask[..., None] == 0, -9).amax(1),
    "first": lambda x, mask: x[:, 0],
    "both": lambda x, mask: x[:, 1] + (x * (1 - mask.flip(1)[..., None])).sum(1),
    "all rows": lambda x, mask: (x[:, 0], x),
    "plain mean": lambda x, mask: x[:, 0] + x.mean(1),
}


def batches():
    for rows, length in ((5, 40), (1, 9), (7, 3)):
        ids, lengths = torch.randint(50, (rows, length)), torch.randint(length + 1, (rows, 1))
        for mask in (torch.arange(length) < lengths, torch.rand(rows, length) < 0.5, ids < 0, ids >= 0):
            yield ids, mask.long()


@pytest.mark.parametrize(("pool", "adds_mask"), [*((name, False) for name in POOLS), ("first", True)])
@torch.no_grad()
def test_hidden_rows(pool, adds_mask, tmp_path):
    torch.manual_seed(0)
    module, sizes = Encoder(POOLS[pool], adds_mask), {0: Dim("rows"), 1: Dim("length", min=2, max=64)}
    program = torch.export.export(module, next(batches()), dynamic_shapes=(sizes, sizes))
    ingot.compile(program, tmp_path / "model.so", cpu="x86-64-v3", emit_source=tmp_path)
    is_packed = "true_positions" in next(tmp_path.glob("*lowered.txt")).read_text()
    assert is_packed == (pool not in ("all rows", "plain mean"))
    model = ingot.load(tmp_path / "model.so")
    for batch in batches():
        torch.testing.assert_close(model(*batch), module(*batch), rtol=1e-4, atol=1e-4)
