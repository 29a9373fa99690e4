"""A random program: straight-line Python over tensors, and the sizes that it is called with."""

import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import torch

# Values for the dynamic sizes A and B. The first is the export example; the last may be invalid for a program.
SIZES = [(6, 11), (19, 40), (1, 17), (33, 1), (2, 3), (150, 131), (0, 5)]
NAME = re.compile(r"\b[xwv]\d+\b")
NAMESPACE = {"torch": torch, "F": torch.nn.functional}


@dataclass(frozen=True)
class Leaf:
    """An input, or a weight if its name starts with w."""

    name: str
    dtype: torch.dtype
    shape: tuple[int | str, ...]
    seed: int

    @property
    def is_weight(self) -> bool:
        return self.name.startswith("w")

    def value(self, sizes: tuple[int, int]) -> torch.Tensor:
        """Small multiples of a quarter, on which most arithmetic is exact."""
        shape = [sizes["AB".index(size)] if isinstance(size, str) else size for size in self.shape]
        whole = torch.randint(-8, 9, shape, generator=torch.Generator().manual_seed(self.seed))
        if self.dtype == torch.bool:
            return whole > 0
        return (whole / 4 if self.dtype.is_floating_point else whole).to(self.dtype)


@dataclass(frozen=True)
class Statement:
    name: str
    expression: str
    tolerance: float  # Absolute, for its value and for whatever it writes to.


@dataclass(frozen=True)
class Program:
    seed: int
    leaves: tuple[Leaf, ...]
    statements: tuple[Statement, ...]
    outputs: tuple[str, ...]

    @property
    def inputs(self) -> list[Leaf]:
        return [leaf for leaf in self.leaves if not leaf.is_weight]

    @property
    def tolerance(self) -> float:
        return max((statement.tolerance for statement in self.statements), default=0.0)

    def source(self) -> str:
        lines = [f"def program_{self.seed}({', '.join(leaf.name for leaf in self.leaves)}):"]
        lines += [f"    # {leaf.name}: {leaf.dtype}{list(leaf.shape)}" for leaf in self.leaves]
        lines += [f"    {statement.name} = {statement.expression}" for statement in self.statements]
        return "\n".join([*lines, f"    return [{', '.join(self.outputs)}]"])

    def function(self) -> Callable[..., list[torch.Tensor]]:
        scope: dict[str, Any] = dict(NAMESPACE)
        exec(self.source(), scope)
        function: Callable[..., list[torch.Tensor]] = scope[f"program_{self.seed}"]
        return function

    def without(self, removed: Statement) -> "Program":
        """Drops a statement and all that depend on it. Its operands become outputs in its place."""
        gone, kept = {removed.name}, []
        for statement in self.statements:
            if statement is removed or gone & set(NAME.findall(statement.expression)):
                gone.add(statement.name)
            else:
                kept.append(statement)
        operands = [name for name in NAME.findall(removed.expression) if name.startswith("v")]
        outputs = tuple(dict.fromkeys(name for name in [*self.outputs, *operands] if name not in gone))
        return replace(self, statements=tuple(kept), outputs=outputs)

    def pruned(self) -> "Program":
        """Drops what neither reaches an output nor writes."""
        needed, kept = set(self.outputs), []
        for statement in reversed(self.statements):
            if statement.name in needed or "_(" in statement.expression:
                needed.update(NAME.findall(statement.expression))
                kept.append(statement)
        leaves = tuple(leaf for leaf in self.leaves if leaf.name in needed)
        return replace(self, leaves=leaves, statements=tuple(reversed(kept)))

    def simpler(self) -> list["Program"]:
        """The programs one step smaller than this one."""
        steps = [self.without(statement) for statement in self.statements]
        if len(self.outputs) > 1:
            steps += [replace(self, outputs=(name,)) for name in self.outputs]
        candidates = dict.fromkeys(step.pruned() for step in steps)
        return sorted((each for each in candidates if each.statements), key=Program.size)

    def size(self) -> int:
        return len(self.statements) + len(self.outputs)
