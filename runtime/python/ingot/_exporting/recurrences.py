"""Recurrent layers of any length.

A program holds such a layer as one operator, but PyTorch finds its results' sizes by tracing every step, which fixes
the length. Here they come from a formula.
"""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any
from unittest import mock

import torch

from ingot._native import Error

COMPOSITE = torch._C.DispatchKey.CompositeImplicitAutograd


class Unknown(torch.autograd.Function):
    """A tensor of the given sizes, which autograd knows to depend on the others."""

    @staticmethod
    def forward(_context: Any, sizes: list[Any], like: torch.Tensor, *_others: torch.Tensor) -> torch.Tensor:
        return like.new_empty(sizes)

    @staticmethod
    def backward(_context: Any, *_gradients: torch.Tensor) -> None:
        raise Error("a gradient through a recurrent layer needs a fixed length")


def by_formula(step_by_step: Callable[..., Any]) -> Callable[..., Any]:
    def results(x: torch.Tensor, first: Any, weights: list[torch.Tensor], *options: Any) -> Any:
        *_, is_bidirectional, is_batch_first = options
        length, batch = x.shape[:2][:: -1 if is_batch_first else 1]
        # Under autocast the results' type depends on the kernel that PyTorch picks.
        if not isinstance(length, torch.SymInt) or torch.is_autocast_enabled(x.device.type):
            return step_by_step(x, first, weights, *options)
        states = [first] if isinstance(first, torch.Tensor) else list(first)
        width = states[0].shape[2] * (2 if is_bidirectional else 1)
        every, *last = (
            Unknown.apply(sizes, x, *states, *weights)
            for sizes in ([length, batch, width], *(list(state.shape) for state in states))
        )
        return every.transpose(0, 1) if is_batch_first else every, *last

    return results


def packed_results(data: torch.Tensor, _sizes: Any, first: Any, weights: list[torch.Tensor], *options: Any) -> Any:
    states = [first] if isinstance(first, torch.Tensor) else list(first)
    every = [data.shape[0], states[0].shape[2] * (2 if options[-1] else 1)]
    return tuple(
        Unknown.apply(sizes, data, *states, *weights) for sizes in (every, *(list(each.shape) for each in states))
    )


@contextmanager
def any_length() -> Iterator[None]:
    with ExitStack() as patches:
        for name in ("lstm", "gru", "rnn_tanh", "rnn_relu"):
            forms = getattr(torch.ops.aten, name)
            for operator, formula in (
                (forms.input, by_formula(forms.input.py_kernels[COMPOSITE])),
                (forms.data, packed_results),
            ):
                patches.callback(operator._dispatch_cache.clear)
                patches.enter_context(mock.patch.dict(operator.py_kernels, {COMPOSITE: formula}))
                operator._dispatch_cache.clear()
        yield
