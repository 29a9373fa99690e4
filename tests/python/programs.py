"""The small programs that the tests of the C ABI, the command line and the Python package share."""

import torch
from torch.export import Dim, export


class Function(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.forward = function


class Accumulate(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("total", torch.tensor([10.0, 20.0]))

    def forward(self, x):
        return self.total.add_(x).clone()


class Nested(torch.nn.Module):
    def forward(self, pair, count, *, extras, mode):
        total = pair[0] + pair[1] * count
        return {"total": total, "rest": [extras["flags"].logical_not(), None, (extras["half"] * 2, count + 1)]}


def nested_arguments(rows, count=3):
    extras = {"flags": torch.arange(3) == 1, "half": torch.arange(2.0).bfloat16()}
    return ((torch.randn(rows, 2), torch.randn(rows, 2)), count), {"extras": extras, "mode": "fast"}


def scale(factor):
    return export(Function(lambda x: x * factor), (torch.ones(4),), dynamic_shapes=({0: Dim.DYNAMIC},))


def square_until_large(x):
    """It never ends if all of x is 1."""
    return torch.while_loop(lambda y: y.max() < 100, lambda y: (y * y,), (x,))[0]


def ramp(length):
    count = length.item()
    torch._check(count >= 0)
    return torch.arange(count, dtype=torch.float32)


def bump(target, step):
    target.add_(step)
    return target.sum()


def entry_points():
    rows = Dim("rows", max=16)
    any_shape = {0: Dim.DYNAMIC, 1: Dim.DYNAMIC, 2: Dim.DYNAMIC}
    nested_shapes = {"pair": ({0: rows}, {0: rows}), "count": Dim.DYNAMIC, "extras": {"flags": None, "half": None}}
    return {
        "forward": scale(2),
        "accumulate": export(Accumulate(), (torch.ones(2),)),
        "square_until_large": export(Function(square_until_large), (torch.tensor([1.0, 2.0]),)),
        "ramp": export(Function(ramp), (torch.tensor(3),)),
        "bump": export(Function(bump), (torch.ones(2, 3, 4), torch.ones(2, 3, 4)), dynamic_shapes=(any_shape,) * 2),
        "nested": export(Nested(), *nested_arguments(4), dynamic_shapes=nested_shapes | {"mode": None}),
    }
