"""Grows a program statement by statement, running each in eager at every size to see that it is valid."""

import random
import re
from typing import Any

import torch

from program import NAME, NAMESPACE, SIZES, Leaf, Program, Statement
from templates import FAMILIES, Kind

FLOATS = [torch.float32] * 8 + [torch.float64, torch.float16, torch.bfloat16]
DTYPES = [*FLOATS, torch.int64, torch.int64, torch.int32, torch.int8, torch.uint8, torch.bool]
PRECISION = {torch.float64: 1e-12, torch.float32: 2e-5, torch.float16: 4e-3, torch.bfloat16: 3e-2}
SLICES = [":", "1:", ":-1", "::2", "1::3", ":2", "-3:", "1:-1", "2:9:2"]
MOST_ELEMENTS = 400_000
LARGEST_FLOAT = 4096


class Rejected(Exception):
    """The statement is invalid, or eager's result for it is not one that ingot has to match."""


def storage_of(tensor: torch.Tensor) -> int:
    identity: int = tensor.untyped_storage()._cdata
    return identity


def is_exact(tensor: torch.Tensor) -> bool:
    """Whether so few bits are in use that one more operation, in any order, does not round."""
    if not tensor.is_floating_point():
        return True
    grid, largest = (4, 4) if tensor.itemsize == 2 else (16, 128)
    return bool((((tensor * grid).frac() == 0) & (tensor.abs() <= largest)).all())


def overlaps_itself(tensor: torch.Tensor) -> bool:
    reach = 0
    for stride, size in sorted(zip(tensor.stride(), tensor.shape, strict=True)):
        if size > 1 and stride <= reach:
            return True
        reach += stride * max(size - 1, 0)
    return False


def broadcasts(a: torch.Tensor, b: torch.Tensor) -> bool:
    return all(m == n or 1 in (m, n) for m, n in zip(a.shape[::-1], b.shape[::-1], strict=False))


class Generator:
    def __init__(self, seed: int) -> None:
        self.seed = seed
        self.random = random.Random(seed)
        self.leaves = self.make_leaves()
        self.statements: list[Statement] = []
        self.replay()

    def make_leaves(self) -> list[Leaf]:
        pick = self.random.choice
        width = pick([2, 3, 4, 8, 16, 20])
        shapes: list[tuple[int | str, ...]] = [("A", "B"), ("A", width), ("A", width, "B"), ("B", "A", width)]
        shapes += [(2, "A", width), ("B", width), ("B",), (width, "B"), ("A", "A"), ("A", 1), (width, width), ()]
        dtype = pick(DTYPES)
        leaves = [
            Leaf(f"x{i}", pick([dtype, pick(DTYPES)]), pick(shapes if i else shapes[:9]), self.random.getrandbits(31))
            for i in range(self.random.randint(1, 3))
        ]
        return [*leaves, Leaf("w0", dtype, (pick([1, 5, width]), width), self.random.getrandbits(31))]

    def replay(self) -> None:
        """Computes every value afresh, which undoes a rejected write."""
        self.runs = [{leaf.name: leaf.value(sizes) for leaf in self.leaves} for sizes in SIZES[:-1]]
        self.errors: dict[str, float] = {}  # Relative, for each name of a storage that is not exact.
        accepted, self.statements = self.statements, []
        self.kinds: dict[str, Kind] = getattr(self, "kinds", {})
        for statement in accepted:
            self.append(statement.expression, self.kinds[statement.name])

    def fill(self, template: str) -> str:
        pick, example = self.random.choice, self.runs[0]
        names = list(example)
        x = pick([name for name in names if name != "w0"][-3:] if self.random.random() < 0.7 else names)
        alike = [name for name in names if broadcasts(example[x], example[name])]
        if len(alike) > 1 and self.random.random() < 0.8:
            alike.remove(x)
        axes = list(range(max(example[x].dim(), 1)))
        sized = pick([name for name in names if example[name].dim() > 0])
        fields: dict[str, Any] = {"x": x, "y": pick(alike), "z": pick(alike), "u": pick(names), "w": "w0"}
        fields |= {"d": pick(axes), "e": pick(axes), "order": self.random.sample(axes, len(axes))}
        fields |= {"dims": self.random.sample(axes, self.random.randint(1, len(axes))), "type": pick(DTYPES)}
        fields |= {"k": pick([1, 2, 3]), "i": pick([0, 1, -1]), "c": pick([2, -1, 0.5]), "keep": pick([True, False])}
        template = re.sub("{slice}", lambda _: pick(SLICES), template)
        return template.format(n=f"{sized}.size(-1)", **fields)

    def sharing(self, run: dict[str, torch.Tensor], tensor: torch.Tensor) -> list[str]:
        return [name for name, value in run.items() if storage_of(value) == storage_of(tensor)]

    def check_operands(self, expression: str, kind: Kind) -> None:
        operands = NAME.findall(expression)
        if kind == Kind.STEPPED and any(name in self.errors for name in operands):
            raise Rejected
        if ".to(" in expression and "float" not in expression and self.runs[0][operands[0]].is_floating_point():
            raise Rejected  # A float beyond an integer type's range converts to anything.
        if "_(" in expression:
            target = self.runs[0][operands[0]]
            shared = self.sharing(self.runs[0], target)
            if "w0" in shared or any(overlaps_itself(run[operands[0]]) for run in self.runs):
                raise Rejected
            if any(name in shared and name != operands[0] for name in operands):
                raise Rejected  # Eager's result depends on the order of its loop.
            if not target.is_floating_point() and any(self.runs[0][name].is_floating_point() for name in operands):
                raise Rejected

    def evaluate(self, expression: str) -> list[torch.Tensor]:
        results = []
        for run in self.runs:
            try:
                result = eval(expression, NAMESPACE | run)
            except (RuntimeError, IndexError, ValueError, TypeError) as error:
                raise Rejected from error
            if result.numel() > MOST_ELEMENTS or result.dim() > 5:
                raise Rejected
            if result.is_floating_point() and not (result.abs() <= LARGEST_FLOAT).all():
                raise Rejected
            results.append(result)
        # Whether `reshape` copies may depend on a size of 1, where ingot follows the example.
        shapes = {(r.dim(), *self.sharing(run, r)) for run, r in zip(self.runs, results, strict=True)}
        if len(shapes) > 1 or results[0].numel() == 0:
            raise Rejected
        return results

    def append(self, expression: str, kind: Kind) -> None:
        results = self.evaluate(expression)
        name = f"v{len(self.statements)}"
        for run, result in zip(self.runs, results, strict=True):
            run[name] = result
        error = max(self.errors.get(operand, 0.0) for operand in NAME.findall(expression))
        if error or kind == Kind.ROUNDED or not all(map(is_exact, results)):
            error = max(error, PRECISION.get(results[0].dtype, 0.0))
            self.errors |= dict.fromkeys(self.sharing(self.runs[0], results[0]), error)
        scale = max(float(result.double().abs().max()) for result in results if result.numel()) if error else 0.0
        self.kinds[name] = kind
        self.statements.append(Statement(name, expression, error * max(scale, 1.0)))

    def grow(self) -> None:
        (family,) = self.random.choices(FAMILIES, [each.weight for each in FAMILIES])
        template = self.random.choice(family.templates)
        for _ in range(4):
            expression = self.fill(template)
            versions = [value._version for value in self.runs[0].values()]
            try:
                self.check_operands(expression, family.kind)
                return self.append(expression, family.kind)
            except Rejected:
                if versions != [value._version for value in self.runs[0].values()]:
                    self.replay()

    def program(self) -> Program:
        length = self.random.randint(3, 12)
        while len(self.statements) < length:
            self.grow()
        used = {name for statement in self.statements for name in NAME.findall(statement.expression)}
        outputs = [each.name for each in self.statements if each.name not in used or self.random.random() < 0.1]
        return Program(self.seed, tuple(self.leaves), tuple(self.statements), tuple(outputs)).pruned()


def generate(seed: int) -> Program:
    return Generator(seed).program()
