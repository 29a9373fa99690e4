"""A small language model for one conversation, with a key and value cache."""

import torch
from torch import nn
from torch.nn import functional as F

import ingot
import targets

WORDS, WIDTH, HEADS, KEY_HEADS = 50, 64, 4, 2


class Layer(nn.Module):
    def __init__(self, capacity):
        super().__init__()
        self.query, self.out = nn.Linear(WIDTH, WIDTH), nn.Linear(WIDTH, WIDTH)
        self.key, self.value = (nn.Linear(WIDTH, WIDTH // HEADS * KEY_HEADS) for _ in "kv")
        self.keys, self.values = (nn.Buffer(torch.zeros(1, KEY_HEADS, capacity, WIDTH // HEADS)) for _ in "kv")

    def forward(self, x, positions):
        heads = lambda projection: projection(x).unflatten(-1, (-1, WIDTH // HEADS)).transpose(1, 2)
        self.keys.index_copy_(2, positions, heads(self.key))
        self.values[:, :, positions] = heads(self.value)
        is_visible = torch.arange(self.keys.shape[2]) <= positions[:, None]
        mixed = F.scaled_dot_product_attention(heads(self.query), self.keys, self.values, is_visible, enable_gqa=True)
        return F.layer_norm(x + self.out(mixed.transpose(1, 2).flatten(2)), [WIDTH])


class Decoder(nn.Module):
    def __init__(self, capacity):
        super().__init__()
        self.table, self.head = nn.Embedding(WORDS, WIDTH), nn.Linear(WIDTH, WORDS)
        self.layers = nn.ModuleList(Layer(capacity) for _ in range(2))
        self.seen = nn.Buffer(torch.tensor(7))

    def forward(self, tokens, positions):
        x = self.table(tokens)
        for layer in self.layers:
            x = layer(x, positions)
        self.seen += positions.shape[0]
        return self.head(x[:, -1]), self.seen.clone()


def inputs_at(first, count=1):
    return torch.randint(WORDS, (1, count)), torch.arange(first, first + count)


def loaded(programs, folder, threads=None):
    ingot.compile(programs, folder / "model.so", **targets.compile_options(targets.chosen_target("x86-64-v3")))
    return ingot.load(folder / "model.so", threads)


def compiled_decoder(module, folder):
    length = torch.export.Dim("length", min=2, max=200)
    with torch.no_grad():
        programs = {
            "prefill": torch.export.export(module, inputs_at(0, 5), dynamic_shapes=({1: length}, {0: length})),
            "decode": torch.export.export(module, inputs_at(0)),
        }
    return loaded(programs, folder)


def for_device(model, tensors):
    return [tensor.cuda() if model.target == "cuda" else tensor for tensor in tensors]


def in_batch(model, entry, states, rows):
    """`rows` has each state's arguments."""
    return model.entries[entry].batch(states, *for_device(model, map(torch.stack, zip(*rows, strict=True))))
