"""Random writes to state and inputs around a check that reads them: a refusal leaves all as it was."""

import copy
import random

import pytest
import torch
from torch import nn
from torch.export import Dim

import ingot
from decoders import for_device, loaded

WRITES = [
    lambda m, x, at, y: m.a.index_put_([at], x),
    lambda m, x, at, y: m.a.index_add_(0, at // 2, x),
    lambda m, x, at, y: m.a.index_copy_(0, (at + m.count) % 12, x + m.a[at]),
    lambda m, x, at, y: m.a.view(-1).index_put_([at * 2], x[:, 0]),
    lambda m, x, at, y: m.a[2:4].add_(x[:2]),
    lambda m, x, at, y: m.a.copy_(m.a.roll(1, 0) / 2),
    lambda m, x, at, y: m.b.T.index_put_([at], x),
    lambda m, x, at, y: m.b.index_fill_(1, at, 3.0),
    lambda m, x, at, y: m.count.add_(5),
    lambda m, x, at, y: y[0].add_(m.a[1]),
    lambda m, x, at, y: y.mul_(2),
]


class Writer(nn.Module):
    def __init__(self, before, after):
        super().__init__()
        self.before, self.after, self.table = before, after, nn.Parameter(torch.rand(5))
        self.a, self.b, self.count = map(nn.Buffer, (torch.rand(12, 4), torch.rand(4, 12), torch.tensor(1)))

    def forward(self, x, at, y, index):
        for write in self.before:
            write(self, x, at, y)
        found = self.table[((self.a.sum() + self.b.sum()) * 0).long() + index]
        for write in self.after:
            write(self, x, at, y)
        return found


def arguments(count, index=0):
    return torch.rand(count, 4), torch.randperm(12)[:count], torch.rand(3, 4), torch.tensor([index])


@pytest.mark.parametrize("seed", range(12))
@torch.no_grad()
def test_a_late_refusal_changes_nothing(seed, tmp_path):
    chance = random.Random(seed)
    module = Writer(chance.sample(WRITES, 5), chance.sample(WRITES, 2))
    shapes = {0: Dim.AUTO}, {0: Dim.AUTO}, None, None
    model = loaded(torch.export.export(copy.deepcopy(module), arguments(3), dynamic_shapes=shapes), tmp_path)
    for count in (1, 3):
        states, eagers = [model.new_state() for _ in range(count)], [copy.deepcopy(module) for _ in range(count)]
        for last_index in (1, 9, 2):
            rows = [arguments(5, last_index if row == count - 1 else 0) for row in range(count)]
            inputs = for_device(model, [torch.stack(each) for each in zip(*rows, strict=True)])
            if last_index == 9:
                with pytest.raises(ingot.Error, match=f"^row {count - 1}: index") as refusal:
                    model.batch(states, *inputs)
                assert refusal.value.status == "refused"
            else:
                expected = torch.stack([eager(*row) for eager, row in zip(eagers, rows, strict=True)])
                torch.testing.assert_close(model.batch(states, *inputs), expected, check_device=False)
            ours = [inputs[2], *(dict(state) for state in states)]
            theirs = [{name: getattr(eager, name) for name in states[0]} for eager in eagers]
            torch.testing.assert_close(ours, [torch.stack([row[2] for row in rows]), *theirs], check_device=False)
