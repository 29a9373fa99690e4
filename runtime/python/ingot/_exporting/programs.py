"""From a module to the programs that together stand for it."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind
from torch.utils._sympy.value_ranges import ValueRanges

from ingot._exporting.arguments import Arguments
from ingot._exporting.comparison import does_the_same, inputs_of
from ingot._exporting.conditions import guards_for
from ingot._exporting.small_sizes import Search, is_fixed
from ingot._exporting.tracing import Trace, trace
from ingot._native import Error


def programs_of(
    module: torch.nn.Module, args: Sequence[Any], kwargs: Mapping[str, Any], dynamic_shapes: Any
) -> list[ExportedProgram]:
    """The first is for the example. The guards of each say which sizes it is right for."""
    if torch.__version__ < "2.9":
        raise Error(f"ingot.export needs PyTorch 2.9 or later, not {torch.__version__}")
    arguments = Arguments(module, args, kwargs, dynamic_shapes)
    for axis, holds in arguments.declarations(arguments.example):
        if not holds:
            raise Error(f"the example's {axis.name} is not a size that {axis.declared} allows")
    general = trace(module, arguments, arguments.example)
    if not arguments.axes:
        return [general.program]
    check_dynamic(arguments, general)
    traces = Search(module, arguments, general).run()
    families: list[list[Trace]] = []
    for each in traces:
        family = next((family for family in families if can_serve(family[0], each)), None)
        if family is None:
            families.append([each])
        else:
            family.append(each)
    for family in families:
        program = family[0].program
        program._guards_code = guards_for([each.conditions for each in family], [a.source for a in arguments.axes])
        widen_ranges(program, arguments, traces)
    return [family[0].program for family in families]


def check_dynamic(arguments: Arguments, general: Trace) -> None:
    for index, (axis, size) in enumerate(zip(arguments.axes, arguments.example, strict=True)):
        if is_fixed(general, index) and not axis.may_be_fixed:
            why = (
                "give it an example of 2 or more" if size < 2 else "the module works only for that size, or loops on it"
            )
            raise Error(f"{axis.name} is declared dynamic, but tracing fixed it at {size}: {why}")


def can_serve(general: Trace, special: Trace) -> bool:
    fixed = (index for index in range(len(general.point)) if is_fixed(general, index))
    return (
        all(is_fixed(special, index) and special.point[index] == general.point[index] for index in fixed)
        and all(condition.holds(special.point) for condition in general.conditions if condition.is_structural)
        and general.program.call_spec.out_spec == special.program.call_spec.out_spec
        and does_the_same(general.program, special.program)
    )


def widen_ranges(program: ExportedProgram, arguments: Arguments, traces: Sequence[Trace]) -> None:
    """To the least sizes that any trace has, so that the signature shows them. The guards say the rest."""
    specs = zip(program.graph_signature.input_specs, inputs_of(program.graph_module), strict=True)
    leaves = [value for spec, value in specs if spec.kind == InputKind.USER_INPUT]
    for index, axis in enumerate(arguments.axes):
        size = axis.size_in(leaves)
        if isinstance(size, torch.SymInt) and (bounds := program.range_constraints.get(size.node.expr)):
            least = min(bounds.lower, *(each.point[index] for each in traces))
            program.range_constraints[size.node.expr] = ValueRanges(least, bounds.upper)
