#!/usr/bin/env python3
"""Compile all-MiniLM-L6-v2 once, for every batch size and length, and rank sentences by similarity to a query."""

import argparse
import sys
import time
from pathlib import Path

import torch
from transformers import AutoModel, AutoTokenizer

import ingot

QUERY = "How do I make my neural network run faster?"
SENTENCES = [
    "The bakery on the corner sells rye bread on Saturdays.",
    "Compiling a model ahead of time lowers its inference latency.",
    "She ran the last mile of the marathon faster than the first.",
    "Fusing operators keeps a deep learning model's activations in the cache.",
    "Octopuses have three hearts.",
]
TOLERANCE = 1e-4


class Embedder(torch.nn.Module):
    """The encoder with its mean pooling and normalisation, so that all of it is compiled."""

    def __init__(self, name: str) -> None:
        super().__init__()
        self.encoder = AutoModel.from_pretrained(name)

    def forward(self, input_ids: torch.Tensor, attention_mask: torch.Tensor) -> torch.Tensor:
        tokens = self.encoder(input_ids=input_ids, attention_mask=attention_mask).last_hidden_state
        weights = attention_mask.unsqueeze(-1).to(tokens.dtype)
        return torch.nn.functional.normalize((tokens * weights).sum(1) / weights.sum(1))


def compile_embedder(embedder: Embedder, library: Path, longest: int) -> None:
    example = torch.ones(2, 8, dtype=torch.int64), torch.ones(2, 8, dtype=torch.int64)
    sizes = {0: torch.export.Dim("batch"), 1: torch.export.Dim("length", max=longest)}
    program = ingot.export(embedder, example, dynamic_shapes=(sizes, sizes))
    start = time.perf_counter()
    library.parent.mkdir(parents=True, exist_ok=True)
    ingot.compile(program, library)
    print(f"saved and compiled {library} in {time.perf_counter() - start:.1f} s", file=sys.stderr)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("query", nargs="?", default=QUERY)
    parser.add_argument("sentences", nargs="*", default=SENTENCES)
    parser.add_argument("--model", default="sentence-transformers/all-MiniLM-L6-v2", help="a hub name or a folder")
    parser.add_argument("--library", type=Path, default=Path("build/samples/minilm.so"), help="the file to write")
    options = parser.parse_args()

    torch.set_grad_enabled(False)
    tokenizer, embedder = AutoTokenizer.from_pretrained(options.model), Embedder(options.model).eval()
    longest = min(tokenizer.model_max_length, embedder.encoder.config.max_position_embeddings)
    compile_embedder(embedder, options.library, longest)
    model = ingot.load(options.library)

    embeddings, errors = [], []
    for texts in ([options.query], options.sentences):
        batch = tokenizer(texts, padding=True, truncation=True, max_length=longest, return_tensors="pt")
        embeddings.append(model(batch.input_ids, batch.attention_mask))
        errors.append((embeddings[-1] - embedder(batch.input_ids, batch.attention_mask)).abs().max())

    print(options.query)
    scores = (embeddings[1] @ embeddings[0][0]).tolist()
    for score, sentence in sorted(zip(scores, options.sentences, strict=True), reverse=True):
        print(f"{score:7.3f}  {sentence}")
    error = torch.stack(errors).max().item()
    print(f"largest difference from PyTorch's embeddings: {error:.1e}")
    return 0 if error <= TOLERANCE else 1


if __name__ == "__main__":
    sys.exit(main())
