"""Traces a module again at the small sizes that the traces so far do not cover.

Each trace is right wherever its own conditions hold, so this search decides only which sizes are accepted.
"""

import heapq
import logging
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch

from ingot._exporting.arguments import Arguments, Point
from ingot._exporting.conditions import Condition, as_function
from ingot._exporting.graphs import nodes_of, symbolic_sizes
from ingot._exporting.tracing import Trace, trace

MOST_TRACES, FEWEST_TRACES = 64, 8
NODE_BUDGET = 20_000  # For all traces together, between those two limits.
BROADCAST_NODE_BUDGET = 400  # Each such trace is a further program to compile, and large models seldom mean it.
MOST_POINTS = 4096
LONGEST_SCAN = 8192


@contextmanager
def quietly() -> Iterator[None]:
    """A module may well fail at a small size, and PyTorch logs that at length."""
    before = logging.root.manager.disable
    logging.disable(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(before)


def moved(point: Point, axis: int, size: int) -> Point:
    return (*point[:axis], size, *point[axis + 1 :])


class Search:
    def __init__(self, module: torch.nn.Module, arguments: Arguments, general: Trace) -> None:
        self.module, self.arguments, self.general = module, arguments, general
        self.traces = [general]
        self.failures: list[Point] = []
        nodes = sum(node.op == "call_function" for node in nodes_of(general.program)) + 1
        self.traces_left = min(max(NODE_BUDGET // nodes, FEWEST_TRACES), MOST_TRACES)
        self.broadcasts_left = BROADCAST_NODE_BUDGET // nodes
        self.sizes = [
            size.xreplace(general.symbols)
            for size in symbolic_sizes(general.program)
            if size.free_symbols <= general.symbols.keys()
        ]
        self.small: dict[int, list[int]] = {}

    def run(self) -> list[Trace]:
        """Goes out from the example, one axis at a time. Points that keep related axes in step come first."""
        queue: list[tuple[bool, int, Point]] = [(False, 0, self.general.point)]
        seen = {self.general.point}
        while queue:
            is_broadcast, steps, point = heapq.heappop(queue)
            covering = next((each for each in self.traces if each.covers(point)), None)
            if covering is None and self.is_worth_tracing(point, is_broadcast):
                if self.traces_left == 0:
                    if not is_broadcast:
                        warnings.warn("some combinations of small sizes were not traced, and are refused", stacklevel=4)
                    break
                covering = self.trace_at(point, is_broadcast)
            if covering is None or len(seen) > MOST_POINTS:
                continue
            for neighbour, is_apart in self.neighbours(point, covering.conditions):
                if neighbour not in seen:
                    seen.add(neighbour)
                    heapq.heappush(queue, (is_broadcast or is_apart, steps + 1, neighbour))
        return self.traces

    def is_worth_tracing(self, point: Point, is_broadcast: bool) -> bool:
        def repeats(failure: Point) -> bool:
            sizes = zip(failure, self.general.point, point, strict=True)
            return all(failed in (example, size) for failed, example, size in sizes)

        if is_broadcast and self.broadcasts_left == 0:
            return False
        return all(holds for _, holds in self.arguments.declarations(point)) and not any(map(repeats, self.failures))

    def trace_at(self, point: Point, is_broadcast: bool) -> Trace | None:
        self.traces_left -= 1
        self.broadcasts_left -= is_broadcast
        try:
            with quietly():
                self.traces.append(trace(self.module, self.arguments, point))
        except Exception:  # The module has no answer for these sizes, or none that can be exported.
            self.failures.append(point)
            return None
        return self.traces[-1]

    def neighbours(self, point: Point, conditions: Sequence[Condition]) -> Iterator[tuple[Point, bool]]:
        """With whether each parts axes that the trace relates, as a broadcast does."""
        relations = [condition for condition in conditions if condition.relates_axes]
        for axis in sorted({axis for condition in conditions for axis in condition.axes}):
            if point[axis] != self.general.point[axis]:
                continue
            for size in self.small_sizes(axis):
                alone = moved(point, axis, size)
                together = self.in_step(alone, relations)
                if together is not None:
                    yield together, False
                if together != alone and size < 2:
                    yield alone, True

    def in_step(self, point: Point, relations: Sequence[Condition]) -> Point | None:
        """`point`, with axes that are still the example's changed until the relations hold."""
        example = self.general.point
        while broken := next((relation for relation in relations if not relation.holds(point)), None):
            free = [axis for axis in broken.axes if point[axis] == example[axis]]
            tries = (moved(point, axis, size) for axis in free for size in range(min(example[axis], LONGEST_SCAN)))
            mended = next(filter(broken.holds, tries), None)
            if mended is None:
                return None
            point = mended
        return point

    def small_sizes(self, axis: int) -> list[int]:
        """0, 1 and 2, and a size for each further way in which the program's tensors get sizes of 0 or 1."""
        if axis not in self.small:
            self.small[axis] = [] if is_fixed(self.general, axis) else self.find_small_sizes(axis)
        return self.small[axis]

    def find_small_sizes(self, axis: int) -> list[int]:
        example = self.general.point
        derived = [as_function(size) for size in self.sizes if axis in Condition(size).axes]
        own = [condition for condition in self.general.conditions if condition.axes == [axis]]

        def smallness(size: int) -> tuple[Any, ...]:
            return tuple(min(max(each(moved(example, axis, size)) or 0, 0), 2) for each in derived)

        def objections(size: int) -> int:
            return sum(not condition.holds(moved(example, axis, size)) for condition in own)

        groups: dict[tuple[Any, ...], list[int]] = {}
        usual = smallness(example[axis])
        for size in range(2, min(example[axis], LONGEST_SCAN)):
            groups.setdefault(smallness(size), []).append(size)
        others = [min(sizes, key=objections) for kind, sizes in groups.items() if kind != usual]
        return sorted({0, 1, 2, *others} - {example[axis]})


def is_fixed(general: Trace, axis: int) -> bool:
    return any(condition.fixes(axis) for condition in general.conditions)
