"""What both servers share: a library's entry point, called on a batch of requests."""

from collections import defaultdict
from collections.abc import Hashable

import numpy as np

import ingot

Arrays = dict[str, np.ndarray]  # By the signature's names.

MEMORY_LIMIT_MIB = 1024
MOST_REMEMBERED_SHAPES = 65536


def is_clients_fault(error: ingot.Error) -> bool:
    return error.status in ("refused", "failed_midway")


def rows_of(request: Arrays) -> int:
    return len(next(iter(request.values())))


def shapes_of(request: Arrays, first_axis: int = 0) -> Hashable:
    return frozenset((name, array.dtype, array.shape[first_axis:]) for name, array in request.items())


class ServedModel:
    def __init__(self, library: str, threads: int | None = None, memory_limit_mib: int = MEMORY_LIMIT_MIB) -> None:
        self.model = ingot.load(library, threads, memory_limit=memory_limit_mib << 20)
        if self.model.state or len(self.model.entries) != 1 or self.model.target == "cuda":
            raise ValueError("this sample serves a CPU library with one entry point and no state")
        (self.entry,) = self.model.signature["entries"]
        self.can_join: bool = self.entry.get("independent_rows", False)
        # A joined call shows the guards only the total of its rows, so each shape must first pass them alone.
        self.joinable_shapes: set[Hashable] = set()

    def call(self, request: Arrays) -> Arrays:
        leaves = self.entry["inputs"]
        inputs = [
            request[leaf["name"]] if leaf["kind"] == "tensor" else request[leaf["name"]].item() for leaf in leaves
        ]
        outputs = self.model.flat(*inputs)
        return {leaf["name"]: np.asarray(value) for leaf, value in zip(self.entry["outputs"], outputs, strict=True)}

    def answer(self, requests: list[Arrays]) -> list[Arrays | ingot.Error]:
        """Gives each request the result or the error that it would get alone."""
        answers: dict[int, Arrays | ingot.Error] = {}
        groups: dict[Hashable, list[int]] = defaultdict(list)
        for index, request in enumerate(requests):
            if shapes_of(request) in self.joinable_shapes:
                groups[shapes_of(request, first_axis=1)].append(index)
            else:
                answers[index] = self.answer_alone(request)
        for indices in groups.values():
            answers.update(zip(indices, self.answer_joined([requests[index] for index in indices]), strict=True))
        return [answers[index] for index in range(len(requests))]

    def answer_alone(self, request: Arrays) -> Arrays | ingot.Error:
        try:
            outputs = self.call(request)
        except ingot.Error as error:
            return error
        if self.can_join and all(len(array) == rows_of(request) for array in request.values()):
            if len(self.joinable_shapes) >= MOST_REMEMBERED_SHAPES:
                self.joinable_shapes.clear()
            self.joinable_shapes.add(shapes_of(request))
        return outputs

    def answer_joined(self, requests: list[Arrays]) -> list[Arrays | ingot.Error]:
        if len(requests) == 1:
            return [self.answer_alone(requests[0])]
        try:
            joined = self.call({name: np.concatenate([request[name] for request in requests]) for name in requests[0]})
        except ingot.Error:
            middle = len(requests) // 2  # One of them has bad data, or together they have too many rows.
            return self.answer_joined(requests[:middle]) + self.answer_joined(requests[middle:])
        ends = np.cumsum([rows_of(request) for request in requests]).tolist()
        return [
            {name: array[begin:end] for name, array in joined.items()}
            for begin, end in zip([0, *ends], ends, strict=False)
        ]
