"""One trace of a module, with every condition on sizes under which it does what the module does.

PyTorch takes each dynamic size to be 2 or more, and records nothing that follows from that. Here sizes start at 0,
so `if n > 1` leaves a guard like any other branch.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any
from unittest import mock

import sympy
import torch
from torch._dynamo.source import TensorProperty
from torch._library.fake_impl import FakeImplCtx
from torch.export import ExportedProgram
from torch.fx.experimental import proxy_tensor
from torch.fx.experimental.symbolic_shapes import ShapeEnv
from torch.utils import _pytree as pytree
from torch.utils._sympy.functions import Max
from torch.utils._sympy.numbers import int_oo
from torch.utils._sympy.value_ranges import ValueRanges

from ingot._exporting.arguments import Arguments, Point
from ingot._exporting.conditions import Condition, axis_symbol
from ingot._exporting.graphs import sizes_that_decide_structure
from ingot._exporting.packed_sequences import packed_sequences
from ingot._exporting.recurrences import any_length
from ingot._native import Error

# The sizes of these operators' results, like those of pointwise ones, are one formula of their operands' sizes.
# Whatever else PyTorch asks while it traces them is about strides or validity, which the compiler settles for itself.
# An operator that is missing here only costs more traces.
FIXED_FORMULAS = frozenset(
    """
    adaptive_avg_pool1d adaptive_avg_pool2d addmm all amax amin any argmax argmin baddbmm batch_norm bmm cat clone
    contiguous conv1d conv2d conv3d conv_transpose1d conv_transpose2d convolution copy_ cumsum dropout einsum embedding
    embedding_bag expand expand_as flatten gather group_norm index index_add index_add_ index_copy_ index_put
    index_put_ index_select instance_norm layer_norm linalg_vector_norm linear log_softmax masked_fill matmul max mean
    min mm permute repeat reshape rms_norm scaled_dot_product_attention softmax stack sum t to transpose type_as
    unflatten unsqueeze var view view_as where zeros_like ones_like full_like __and__ __or__
    """.split()
)


def has_fixed_formula(operator: Any) -> bool:
    if not isinstance(operator, torch._ops.OpOverload) or operator.namespace != "aten":
        return False
    return torch.Tag.pointwise in operator.tags or operator.overloadpacket.__name__ in FIXED_FORMULAS


def equates_sizes(condition: Any) -> bool:
    """A dense tensor's strides have max(1, size) for a size, and are compared with plain products."""
    return bool(condition.replace(Max, lambda *parts: Max(*(p for p in parts if p != 1))).has(sympy.Eq))


class SizesFromZero(ShapeEnv):
    is_in_fixed_formula = False

    def create_symbol(self, value: Any, source: Any, *args: Any, **kwargs: Any) -> Any:
        if getattr(source, "prop", None) is not TensorProperty.SIZE:
            return super().create_symbol(value, source, *args, **kwargs)
        symbol = super().create_symbol(value, source, *args, **kwargs | {"positive": None})
        if symbol.is_Symbol:
            self.var_to_range[symbol] &= ValueRanges(0, int_oo)
        return symbol

    def evaluate_sym_node(self, node: Any, size_oblivious: bool = False, fallback_value: bool | None = None) -> Any:
        """Answers as the example does, and records a guard unless other sizes may be given the same answer."""
        if node.pytype is bool and node.hint is not None:
            answer = bool(node.hint)
            if answer == fallback_value:  # PyTorch's general path, which it also takes for sizes from data.
                return answer
            if self.is_in_fixed_formula and not equates_sizes(node.expr if answer else sympy.Not(node.expr)):
                return answer
        return super().evaluate_sym_node(node, False, fallback_value)


@contextmanager
def sizes_from_zero() -> Iterator[list[SizesFromZero]]:
    """Gives the shape environments that exports make meanwhile."""
    made: list[SizesFromZero] = []
    record_call, attend = proxy_tensor.proxy_call, torch.nn.functional.scaled_dot_product_attention

    def make(**options: Any) -> SizesFromZero:
        made.append(SizesFromZero(**options))
        return made[-1]

    def record(mode: Any, operator: Any, *args: Any, **kwargs: Any) -> Any:
        if not made or not has_fixed_formula(operator):
            return record_call(mode, operator, *args, **kwargs)
        before, made[0].is_in_fixed_formula = made[0].is_in_fixed_formula, True
        try:
            return record_call(mode, operator, *args, **kwargs)
        finally:
            made[0].is_in_fixed_formula = before

    def attend_with_flag(*args: Any, **kwargs: Any) -> Any:
        """`is_causal=n > 1` is a branch on a size, but PyTorch refuses the symbolic flag."""
        args, kwargs = pytree.tree_map_only(torch.SymBool, bool, (args, kwargs))
        return attend(*args, **kwargs)

    with (
        mock.patch.object(torch.nn.functional, "scaled_dot_product_attention", attend_with_flag),
        mock.patch("torch._export.non_strict_utils.ShapeEnv", make),
        mock.patch.object(proxy_tensor, "proxy_call", record),
        # The older of the two, which torchvision's nms calls, takes its count to be 2 or more.
        mock.patch.object(FakeImplCtx, "create_unbacked_symint", FakeImplCtx.new_dynamic_size),
    ):
        yield made


@dataclass
class Trace:
    program: ExportedProgram
    point: Point
    symbols: dict[Any, Any]  # From the program's symbols to those of the axes.
    conditions: list[Condition]

    def covers(self, point: Point) -> bool:
        return all(condition.holds(point) for condition in self.conditions)


def trace(module: torch.nn.Module, arguments: Arguments, point: Point) -> Trace:
    args, kwargs, dynamic_shapes = arguments.at(point)
    sizes: list[Any] = []

    # Named Dims would make each guard an error, so every axis is AUTO, and what was declared is stated here.
    def declare(_: torch.nn.Module, args: Any, kwargs: Any) -> None:
        if sizes:  # The module calls itself.
            return
        leaves = pytree.tree_leaves((args, kwargs))
        given = [axis.size_in(leaves) for axis in arguments.axes]
        sizes.extend(size.node.expr if isinstance(size, torch.SymInt) else sympy.Integer(size) for size in given)
        for _axis, holds in arguments.declarations(given):
            torch._check(holds)

    with (
        sizes_from_zero() as made,
        any_length(),
        packed_sequences(),
        module.register_forward_pre_hook(declare, prepend=True, with_kwargs=True),
    ):
        program = torch.export.export(module, args, kwargs, dynamic_shapes=dynamic_shapes, strict=False)
    if not arguments.axes:
        return Trace(program, point, {}, [])
    if not made or len(sizes) != len(point) or any(size.is_Symbol and size.is_positive for size in sizes):
        raise Error(f"cannot tell what tracing assumes about sizes in PyTorch {torch.__version__}")
    symbols = {size: axis_symbol(index) for index, size in enumerate(sizes) if size.is_Symbol}
    return Trace(program, point, symbols, list(dict.fromkeys(conditions_of(program, made[0], sizes, symbols))))


def conditions_of(
    program: ExportedProgram, shapes: ShapeEnv, sizes: list[Any], symbols: dict[Any, Any]
) -> Iterator[Condition]:
    for index, size in enumerate(sizes):
        bounds = shapes.bound_sympy(size)
        if bounds.is_singleton():
            yield Condition(sympy.Eq(axis_symbol(index), bounds.lower))
            continue
        if bounds.lower > 0:
            yield Condition(axis_symbol(index) >= bounds.lower)
        if bounds.upper != int_oo:
            yield Condition(axis_symbol(index) <= bounds.upper)
    # Other symbols are strides, and inputs behave as if they had the example's.
    for guard in shapes.guards:
        if guard.expr.free_symbols <= symbols.keys():
            parts = sympy.And.make_args(guard.expr.xreplace(symbols))
            yield from (Condition(part, is_structural=isinstance(part, sympy.Eq)) for part in parts)
    for size in sizes_that_decide_structure(program):
        if size.node.expr.free_symbols <= symbols.keys():
            relation = sympy.Eq if size.node.hint == 1 else sympy.Ne
            yield Condition(relation(size.node.expr.xreplace(symbols), 1), is_structural=True)
