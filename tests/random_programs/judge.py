"""Holds programs against eager. Many go into one export and one library, which costs far less than one each."""

import math
import re
import subprocess
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import sympy
import torch

import ingot
import targets
from harness import isolated
from program import SIZES, Program

UNEXPORTABLE = "PyTorch cannot export it"
MISRECORDED = "export recorded sizes that are wrong for an input with a size of 0 or 1"
NO_FAULT = (None, UNEXPORTABLE, MISRECORDED)
Inputs = list[list[torch.Tensor]]  # For each program.
Verdicts = list[str | None]  # None is a pass.


@dataclass
class Setting:
    core: bool  # Whether exports are decomposed.
    target: str


class Batch(torch.nn.Module):
    def __init__(self, programs: list[Program]) -> None:
        super().__init__()
        self.programs = programs
        self.functions = [program.function() for program in programs]
        self.weights = [[leaf.value(SIZES[0]) for leaf in each.leaves if leaf.is_weight] for each in programs]

    def forward(self, inputs: Inputs) -> list[list[torch.Tensor] | None]:
        return [self.results(number, own) for number, own in enumerate(inputs)]

    def results(self, number: int, inputs: list[torch.Tensor]) -> list[torch.Tensor] | None:
        try:
            return self.functions[number](*inputs, *self.weights[number])
        except Exception:  # Tracing cannot follow it, or it is invalid at these sizes.
            return None


def inputs_at(program: Program, sizes: tuple[int, int]) -> list[torch.Tensor]:
    return [leaf.value(sizes) for leaf in program.inputs]


def export(batch: Batch, core: bool) -> torch.export.ExportedProgram:
    auto = torch.export.Dim.AUTO
    dynamic = [
        [{axis: auto for axis, size in enumerate(leaf.shape) if isinstance(size, str)} for leaf in program.inputs]
        for program in batch.programs
    ]
    example = [inputs_at(program, SIZES[0]) for program in batch.programs]
    exported = torch.export.export(batch, (example,), dynamic_shapes=(dynamic,))
    guards = exported._guards_code
    if core:
        exported = exported.run_decompositions()
        exported._guards_code = guards
    return exported


def refused_by(exported: torch.export.ExportedProgram, inputs: Inputs) -> set[int]:
    """The programs whose inputs break what their export assumes. ingot is right to refuse those."""
    refused = set()
    for guard in exported._guards_code:
        try:
            holds = eval(guard, {"L": {"inputs": inputs}, "math": math, "torch": torch})
        except ZeroDivisionError:
            holds = False
        if not holds:
            refused |= {int(number) for number in re.findall(r"L\['inputs'\]\[(\d+)\]", guard)}
    traced = {node.name: node.meta["val"] for node in exported.graph.find_nodes(op="placeholder")}
    for number, own in enumerate(inputs):
        for position, tensor in enumerate(own):
            sizes = zip(traced[f"inputs_{number}_{position}"].shape, tensor.shape, strict=True)
            if not all(admits(exported, declared, size) for declared, size in sizes):
                refused.add(number)
    return refused


def admits(exported: torch.export.ExportedProgram, declared: Any, size: int) -> bool:
    if isinstance(declared, int) or declared.node.expr.is_number:
        return size == int(declared)
    bounds = exported.range_constraints.get(declared.node.expr)
    return bounds is None or bool((bounds.lower <= 2 or size >= bounds.lower) and size <= bounds.upper)


def as_traced(size: int | torch.SymInt) -> sympy.Expr:
    """A formula such as min(2, n) is a number to tracing, for which n is 2 or more."""
    if isinstance(size, torch.SymInt) and (bounds := size.node.shape_env.bound_sympy(size.node.expr)).is_singleton():
        return bounds.lower
    return sympy.sympify(size)


class SizeAudit(torch.fx.Interpreter):
    """Runs an export in PyTorch, and notes whether any tensor has another size than tracing took it to have."""

    def __init__(self, exported: torch.export.ExportedProgram) -> None:
        super().__init__(exported.module(check_guards=False))
        self.values: dict[Any, int] = {}
        self.is_faithful = True

    def run_node(self, node: torch.fx.Node) -> Any:
        result, recorded = super().run_node(node), node.meta.get("val")
        if isinstance(result, torch.Tensor) and isinstance(recorded, torch.Tensor):
            for declared, size in zip(recorded.shape, result.shape, strict=False):
                formula = as_traced(declared).subs(self.values)
                if formula.is_Symbol:
                    self.values[formula] = size
                elif formula.is_number and formula != size:
                    self.is_faithful = False
        return result


def is_misrecorded(batch: Batch, exported: torch.export.ExportedProgram, sizes: tuple[int, int]) -> bool:
    """Tracing takes sizes to be 2 or more. Where that gave it a wrong size, ingot may refuse the call."""
    if min(sizes) >= 2 or len(batch.programs) > 1:
        return False
    (program,) = batch.programs
    audit = SizeAudit(exported)
    audit.run([inputs_at(program, sizes)])
    return not audit.is_faithful


def pytorch_refuses(exported: torch.export.ExportedProgram, inputs: Inputs) -> bool:
    """Decomposing takes sizes of 2 or more for granted, and may leave a graph that is invalid for smaller ones."""
    module = exported.module(check_guards=False)
    try:
        module(inputs)
    except (RuntimeError, IndexError):
        return True
    return False


def difference(actual: list[torch.Tensor], expected: list[torch.Tensor], program: Program) -> str | None:
    names = [*program.outputs, *(leaf.name for leaf in program.inputs)]
    for name, got, want in zip(names, actual, expected, strict=True):
        try:
            tolerance = program.tolerance if want.is_floating_point() else 0
            torch.testing.assert_close(got, want, rtol=0, atol=tolerance, equal_nan=True)
        except AssertionError as error:
            return f"{name}: {' '.join(str(error).split())}"
    return None


def replay(batch: Batch, exported: torch.export.ExportedProgram, library: Path) -> Verdicts:
    model = targets.load(library, threads=2)
    verdicts: Verdicts = [None] * len(batch.programs)
    for sizes in SIZES:
        inputs = [inputs_at(program, sizes) for program in batch.programs]
        refused = refused_by(exported, inputs)
        expected = batch(inputs)
        chosen = [SIZES[0] if n in refused or results is None else sizes for n, results in enumerate(expected)]
        ours = [inputs_at(program, own) for program, own in zip(batch.programs, chosen, strict=True)]
        try:
            actual = model(ours)
        except ingot.Error as error:
            if pytorch_refuses(exported, [inputs_at(*pair) for pair in zip(batch.programs, chosen, strict=True)]):
                continue
            if is_misrecorded(batch, exported, sizes):
                verdicts[0] = verdicts[0] or MISRECORDED
                continue
            raise RuntimeError(f"A, B = {sizes}: {error}") from None
        for number, (program, got, want) in enumerate(zip(batch.programs, actual, expected, strict=True)):
            if got is None:
                verdicts[number] = UNEXPORTABLE
            elif want is not None and chosen[number] == sizes and verdicts[number] in NO_FAULT:
                if wrong := difference([*got, *ours[number]], [*want, *inputs[number]], program):
                    verdicts[number] = f"A, B = {sizes}: {wrong}"
    return verdicts


def judge_together(programs: list[Program], folder: Path, setting: Setting) -> Verdicts | str:
    """A verdict for each program, or one for the whole batch."""
    batch = Batch(programs)
    try:
        exported = export(batch, setting.core)
        torch.export.save(exported, folder / "batch.pt2")
    except Exception:
        return UNEXPORTABLE
    flags = [f"--{name}={value}" for name, value in targets.compile_options(setting.target).items()]
    command = ["ingot", "compile", "batch.pt2", "-o", "batch.so", *flags]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False, timeout=600)
    if done.returncode != 0:
        return f"ingot compile exited {done.returncode}: {done.stderr.strip()[:1000]}"
    work = partial(replay, batch, exported, folder / "batch.so")
    if setting.target == "cuda":  # Exporting may have started CUDA, which does not survive a fork.
        try:
            return work()
        except RuntimeError as error:
            return str(error)
    verdicts, error = isolated(work, timeout=120)
    return error or verdicts  # type: ignore[no-any-return]


def judge(programs: list[Program], folder: Path, setting: Setting) -> Verdicts:
    outcome = judge_together(programs, folder, setting)
    if len(programs) == 1:
        return [outcome] if isinstance(outcome, str) else outcome
    if not isinstance(outcome, str):
        return outcome
    half = len(programs) // 2
    verdicts = judge(programs[:half], folder, setting) + judge(programs[half:], folder, setting)
    if not any(verdicts):  # Programs can fail together only, since they share kernels and memory.
        verdicts[0] = f"with seeds {[program.seed for program in programs]}: {outcome}"
    return verdicts


def shrink(program: Program, verdict: str, folder: Path, setting: Setting) -> tuple[Program, str]:
    """A failing program of which no simpler form fails."""
    for candidate in program.simpler():
        (outcome,) = judge([candidate], folder, setting)
        if outcome not in NO_FAULT:
            return shrink(candidate, str(outcome), folder, setting)
    return program, verdict
