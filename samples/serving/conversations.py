"""Steps many conversations together, which join and leave as they come, on a library of samples/generate_text.py."""

import queue
import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

import ingot


@dataclass(eq=False)
class Conversation:
    prompt: list[int]
    most_tokens: int
    sampling: tuple[float, float, float]  # Temperature, top-k and top-p.
    seed: int
    stops: frozenset[int]
    # On the stepping thread, it gets each token, and last "stop", "length" or an error.
    hear: Callable[[int | str | Exception], None]
    is_abandoned: bool = False  # Any thread may set it.
    tokens: list[int] = field(default_factory=list)


def capacity_of(signature: dict[str, Any]) -> int:
    """The tokens that a prompt and its answer may have together."""
    entries = {entry["name"]: entry for entry in signature["entries"]}
    if entries.keys() != {"prefill", "decode"} or len(entries["decode"]["inputs"]) != 3:
        raise ValueError("expected a library with prefill and decode, as samples/generate_text.py compiles it")
    return int(entries["prefill"]["dimensions"][0]["max"]) + 1


class Conversations:
    def __init__(self, model: ingot.Model, batch_size: int, gpu: int = 0) -> None:
        self.device = f"cuda:{gpu}"
        self.model, self.batch_size, self.capacity = model, batch_size, capacity_of(model.signature)
        self.waiting: queue.SimpleQueue[Conversation] = queue.SimpleQueue()
        self.running: dict[Conversation, ingot.State] = {}
        threading.Thread(target=self.run, daemon=True).start()

    def add(self, conversation: Conversation) -> None:
        self.waiting.put(conversation)

    def run(self) -> None:
        while True:
            # One prompt between two steps, so that a crowd of them does not stall the answers under way.
            if not self.running or (len(self.running) < self.batch_size and not self.waiting.empty()):
                self.advance([self.waiting.get()])
            self.running = {each: state for each, state in self.running.items() if not each.is_abandoned}
            if self.running:
                self.advance(list(self.running))

    def advance(self, rows: list[Conversation]) -> None:
        try:
            tokens = self.next_tokens(rows)
        except Exception as error:
            # A refusal has changed no state, so the others can go on.
            if len(rows) > 1 and isinstance(error, ingot.Error) and error.status == "refused":
                self.advance(rows[: len(rows) // 2])
                self.advance(rows[len(rows) // 2 :])
            else:
                for row in rows:
                    self.end(row, error)
            return
        for row, token in zip(rows, tokens, strict=True):
            row.tokens.append(token)
            if token in row.stops:
                self.end(row, "stop")
                continue
            row.hear(token)
            if len(row.tokens) == row.most_tokens and not row.is_abandoned:
                self.end(row, "length")

    def end(self, row: Conversation, reason: str | Exception) -> None:
        self.running.pop(row, None)
        row.hear(reason)

    def next_tokens(self, rows: list[Conversation]) -> list[int]:
        if first := next((row for row in rows if not row.tokens), None):
            self.running[first] = self.model.new_state()
            self.running[first].seed(first.seed)
            entry, tokens, positions = "prefill", [[first.prompt]], [list(range(len(first.prompt)))]
        else:
            entry, tokens = "decode", [[row.tokens[-1:]] for row in rows]
            positions = [[len(row.prompt) + len(row.tokens) - 1] for row in rows]
        inputs: list[Any] = [np.array(tokens), np.array(positions), np.array([row.sampling for row in rows], "f")]
        if self.model.target == "cuda":
            import torch

            inputs = [torch.from_numpy(array).to(self.device) for array in inputs]
        return list(self.model.entries[entry].batch([self.running[row] for row in rows], *inputs).flatten().tolist())
