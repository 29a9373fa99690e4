"""Where the operator tables, the small exports and the random programs run.

INGOT_TEST_TARGET names a CPU level or cuda. Eager runs on the CPU in any case.
"""

import os

import torch
from torch.utils._pytree import tree_leaves, tree_map_only

import ingot

CPU_LEVELS = ["x86-64-v3", "x86-64-v4"]
TARGETS = [*CPU_LEVELS, "cuda"]
LEVELS_HERE = CPU_LEVELS if torch.backends.cpu.get_cpu_capability() == "AVX512" else CPU_LEVELS[:1]


def chosen_target(default):
    return os.getenv("INGOT_TEST_TARGET") or default


def compile_options(target):
    """For `ingot.compile`."""
    return {"device": "cuda"} if target == "cuda" else {"cpu": target}


class OnGpu:
    """A CUDA model that takes, writes and returns CPU tensors."""

    def __init__(self, model):
        self.model = model

    def __getattr__(self, name):
        return getattr(self.model, name)

    def __call__(self, *args):
        moved = tree_map_only(torch.Tensor, torch.Tensor.cuda, args)
        results = self.model(*moved)
        for given, used in zip(tree_leaves(args), tree_leaves(moved), strict=True):
            if isinstance(given, torch.Tensor) and not torch.allclose(given, used.cpu(), 0, 0, equal_nan=True):
                given.copy_(used)
        return tree_map_only(torch.Tensor, torch.Tensor.cpu, results)


def load(library, threads=None):
    model = ingot.load(library, threads)
    return OnGpu(model) if model.target == "cuda" else model
