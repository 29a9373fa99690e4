"""Exports small functions, compiles them, and holds calls against eager."""

import copy

import torch
from torch.utils._pytree import tree_leaves

import ingot
import targets


class Fn(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, *args):
        return self.function(*args)


def saved(folder, module, example, dynamic=None, *, core=False, **options):
    """The path of the exported `module`, which may be a plain function."""
    if not isinstance(module, torch.nn.Module):
        module, dynamic = Fn(module), dynamic and (tuple(dynamic),)
    with torch.no_grad():
        program = torch.export.export(module, copy.deepcopy(example), dynamic_shapes=dynamic, **options)
        torch.export.save(program.run_decompositions() if core else program, folder / "model.pt2")
    return folder / "model.pt2"


def loaded(archive, folder, **options):
    target = targets.compile_options(targets.chosen_target("x86-64-v3"))
    ingot.compile(archive, folder / "model.so", **target, **options)
    return targets.load(folder / "model.so")


def compiled(folder, *args, **options):
    return loaded(saved(folder, *args, **options), folder)


def assert_like_eager(model, module, *args, **tolerances):
    """The results agree, and so do the arguments afterwards."""
    ours, theirs = copy.deepcopy(args), copy.deepcopy(args)
    with torch.no_grad():
        torch.testing.assert_close(
            tree_leaves((model(*ours), ours)), tree_leaves((module(*theirs), theirs)), **tolerances
        )
