"""Packed sequences, whose sizes PyTorch either records wrongly or cannot trace at all."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any
from unittest import mock

import torch
from torch import nn
from torch.nn.utils.rnn import PackedSequence
from torch.utils.weak import WeakIdKeyDictionary


class Packing:
    """Packs and pads with ordinary operators, and remembers how many sequences each packed batch has."""

    def __init__(self) -> None:
        self.counts = WeakIdKeyDictionary()

    def count_of(self, batch_sizes: torch.Tensor) -> Any:
        return self.counts[batch_sizes] if batch_sizes in self.counts else batch_sizes[0].item()

    def pack(self, x: torch.Tensor, lengths: torch.Tensor, is_batch_first: bool) -> tuple[torch.Tensor, torch.Tensor]:
        x = x.transpose(0, 1) if is_batch_first else x
        torch._check(lengths.shape[0] == x.shape[1], lambda: "there must be one length for each sequence")
        before = torch.cat([lengths.new_full((1,), x.shape[0]), lengths])[:-1]
        are_valid = ((lengths > 0) & (lengths <= before)).all()
        torch._assert_async(are_valid, "the lengths must be sorted from the longest, and from 1 to the batch's")
        longest: Any = lengths[0].item()
        torch._check(longest >= 1)
        torch._check(longest <= x.shape[0])
        exists = torch.arange(longest)[:, None] < lengths
        batch_sizes = exists.sum(1)
        self.counts[batch_sizes] = x.shape[1]
        return x.narrow(0, 0, longest)[exists.to(x.device)], batch_sizes

    def pad(
        self, data: torch.Tensor, batch_sizes: torch.Tensor, is_batch_first: bool, value: float, steps: Any
    ) -> tuple[torch.Tensor, torch.Tensor]:
        sizes = nn.functional.pad(batch_sizes, (0, steps - batch_sizes.shape[0]))
        rows = torch.arange(self.count_of(batch_sizes))
        exists = rows < sizes[:, None]
        places = ((sizes.cumsum(0) - sizes)[:, None] + rows) * exists
        hidden = ~exists.to(data.device).view(*exists.shape, *[1] * (data.dim() - 1))
        padded = data[places.to(data.device)].masked_fill(hidden, value)
        return padded.transpose(0, 1) if is_batch_first else padded, exists.sum(0)

    def forward_of(self, plain: Callable[..., Any]) -> Callable[..., Any]:
        def forward(layer: Any, input: Any, hx: Any = None) -> Any:
            if not isinstance(input, PackedSequence):
                return plain(layer, input, hx)
            layer._update_flat_weights()
            data, batch_sizes, order, back = input
            has_memory = layer.mode == "LSTM"
            if hx is None:
                sets, rows = layer.num_layers * (1 + layer.bidirectional), self.count_of(batch_sizes)
                hidden = data.new_zeros(sets, rows, layer.proj_size or layer.hidden_size)
                hx = (hidden, data.new_zeros(sets, rows, layer.hidden_size)) if has_memory else hidden
            else:
                hx = layer.permute_hidden(hx, order)
            options = layer.bias, layer.num_layers, layer.dropout, layer.training, layer.bidirectional
            outputs, *last = getattr(torch, layer.mode.lower())(data, batch_sizes, hx, layer._flat_weights, *options)
            state = layer.permute_hidden(tuple(last) if has_memory else last[0], back)
            return PackedSequence(outputs, batch_sizes, order, back), state

        return forward


@contextmanager
def packed_sequences() -> Iterator[None]:
    packing = Packing()
    with ExitStack() as patches:
        for name, function in (("_pack_padded_sequence", packing.pack), ("_pad_packed_sequence", packing.pad)):
            patches.enter_context(mock.patch.object(torch._VF, name, function))
        for kind in (nn.LSTM, nn.GRU, nn.RNN):
            patches.enter_context(mock.patch.object(kind, "forward", packing.forward_of(kind.forward)))
        yield
