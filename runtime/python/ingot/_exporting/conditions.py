"""Formulas of the dynamic axes' sizes: their values, and their text in a file."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import sympy
import torch
from torch.utils._sympy.printers import PythonPrinter

from ingot._exporting.arguments import Point


def axis_symbol(index: int) -> Any:
    return sympy.Symbol(f"axis_{index}", integer=True)


def axis_of(symbol: Any) -> int:
    return int(symbol.name.removeprefix("axis_"))


class AxisPrinter(PythonPrinter):
    def __init__(self, spell: Callable[[int], str]) -> None:
        super().__init__()
        self.spell = spell

    def _print_Symbol(self, symbol: Any) -> str:
        return self.spell(axis_of(symbol))


def as_function(formula: Any) -> Callable[[Point], Any]:
    """Gives None where the formula has no value. Sympy's own substitution is a thousand times slower."""
    code = compile(AxisPrinter("point[{}]".format).doprint(formula), "<formula>", "eval")

    def value_at(point: Point) -> Any:
        try:
            return eval(code, {"math": math, "torch": torch, "point": point})
        except (ArithmeticError, ValueError):
            return None

    return value_at


@dataclass(frozen=True)
class Condition:
    formula: Any
    is_structural: bool = False  # The compiler relies on it too: for a rank, a broadcast, or a view against a copy.

    @cached_property
    def holds(self) -> Callable[[Point], Any]:
        return as_function(self.formula)

    @cached_property
    def axes(self) -> list[int]:
        return sorted(map(axis_of, self.formula.free_symbols))

    @property
    def relates_axes(self) -> bool:
        return isinstance(self.formula, sympy.Eq) and len(self.axes) > 1

    def fixes(self, axis: int) -> bool:
        formula = self.formula
        return isinstance(formula, sympy.Eq) and formula.lhs == axis_symbol(axis) and bool(formula.rhs.is_number)


def guards_for(regions: Sequence[Sequence[Condition]], sources: Sequence[str]) -> list[str]:
    """Guards that all hold just where all the conditions of some region do."""
    printer = AxisPrinter(sources.__getitem__)
    texts = [list(dict.fromkeys(printer.doprint(condition.formula) for condition in region)) for region in regions]
    shared = [text for text in texts[0] if all(text in others for others in texts)]
    choices = [" and ".join(f"({text})" for text in region if text not in shared) for region in texts]
    return [*shared, " or ".join(choices)] if all(choices) else shared
