"""Whether the general program, given the sizes of a special one, makes just the calls that the special one makes.

Both graphs are run on the special program's symbolic values, so arithmetic on sizes is compared by its result.
"""

import operator
from collections.abc import Generator, Sequence
from itertools import zip_longest
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind
from torch.fx import GraphModule, Node, map_arg
from torch.fx.experimental.symbolic_shapes import statically_known_true
from torch.utils import _pytree as pytree

from ingot._exporting.graphs import identity_of, tensors_of, weights_of

aten = torch.ops.aten
SYMBOLIC = (torch.SymInt, torch.SymFloat, torch.SymBool)
NUMBERS = (int, float, *SYMBOLIC)
ASSERTIONS = (aten._assert_scalar.default, aten._assert_tensor_metadata.default)

# A node with its arguments' values. It is sent the value of its result.
Calls = Generator[tuple[Node, Any], Any, Any]


class DifferenceError(Exception):
    pass


def leaves_alone(target: Any, args: Sequence[Any]) -> bool:
    """Tracing records these or not, depending on sizes."""
    if target is not aten.slice.Tensor:
        return target in (aten.alias.default, aten.contiguous.default)
    defaults: list[Any] = [None, 0, None, None, 1]
    tensor, dim, start, end, step = list(args) + defaults[len(args) :]
    is_to_end = end is None or statically_known_true(end >= tensor.shape[dim])
    return is_to_end and is_same(start if start is not None else 0, 0) and is_same(step, 1)


def check_shapes(node: Node, value: Any) -> None:
    """The compiler holds a graph to the ranks and constant sizes that it records."""
    actual = [leaf for leaf in pytree.tree_leaves(value) if isinstance(leaf, torch.Tensor)]
    for recorded, tensor in zip_longest(tensors_of(node), actual):
        if recorded is None or tensor is None or (recorded.dim(), recorded.dtype) != (tensor.dim(), tensor.dtype):
            raise DifferenceError
        for size, real in zip(recorded.shape, tensor.shape, strict=True):
            if (isinstance(size, int) or size.node.expr.is_number) and not is_same(size, real):
                raise DifferenceError


def calls_of(module: GraphModule, inputs: Sequence[Any]) -> Calls:
    values = dict(zip(module.graph.find_nodes(op="placeholder"), inputs, strict=True))
    for node in module.graph.nodes:
        args, kwargs = map_arg((node.args, node.kwargs), values.__getitem__)
        target = node.target
        if node.op == "output":
            return args[0]
        if node.op == "get_attr":
            values[node] = operator.attrgetter(target)(module)
        elif node.op == "call_function":
            values[node] = yield from value_of(node, args, kwargs)
            check_shapes(node, values[node])
    raise DifferenceError


def value_of(node: Node, args: Any, kwargs: Any) -> Calls:
    target: Any = node.target
    if target is aten.sym_size.int:
        return args[0].shape[args[1]]
    if target is aten.sym_numel.default:
        return args[0].numel()
    if target is operator.getitem or (not isinstance(target, torch._ops.OperatorBase) and are_numbers(args)):
        return target(*args, **kwargs)
    if leaves_alone(target, args):
        return args[0]
    if target in ASSERTIONS:  # The message names symbols.
        is_idle = isinstance(args[0], torch.Tensor) or statically_known_true(args[0])
        return None if is_idle else (yield node, args[0])
    if target is torch.ops.higher_order.wrap_with_set_grad_enabled:
        return (yield from calls_of(args[1], args[2:]))
    if target is torch.ops.higher_order.wrap_with_autocast:
        yield node, args[:4]
        results = yield from calls_of(args[4], args[5:])
        yield node, "ends"
        return results
    return (yield node, (args, kwargs))


def are_numbers(values: Sequence[Any]) -> bool:
    return all(isinstance(value, NUMBERS) for value in values)


def plain(number: Any) -> Any:
    is_constant = isinstance(number, SYMBOLIC) and not number.node.expr.free_symbols
    return number.node.pytype(number.node.expr) if is_constant else number


def is_same(general: Any, special: Any) -> bool:
    general, special = plain(general), plain(special)
    if isinstance(general, tuple | list) and isinstance(special, tuple | list):
        return len(general) == len(special) and all(map(is_same, general, special))
    if isinstance(general, dict) and isinstance(special, dict):
        return general.keys() == special.keys() and all(is_same(general[key], special[key]) for key in general)
    if isinstance(general, GraphModule) and isinstance(special, GraphModule):
        return runs_alike(general, inputs_of(special), special)
    if isinstance(general, torch.Tensor) or type(general) is not type(special):
        return general is special
    if isinstance(general, SYMBOLIC):
        return bool(general.node.expr == special.node.expr)
    return repr(general) == repr(special)  # Tells -0.0 from 0.0, and takes NaN for NaN.


def inputs_of(module: GraphModule) -> list[Any]:
    return [node.meta.get("val") for node in module.graph.find_nodes(op="placeholder")]


def runs_alike(general: GraphModule, inputs: Sequence[Any], special: GraphModule) -> bool:
    def with_results(module: GraphModule, inputs: Sequence[Any]) -> Calls:
        yield module.graph.output_node(), (yield from calls_of(module, inputs))

    ours, theirs = with_results(general, inputs), with_results(special, inputs_of(special))
    result = None
    try:
        while True:
            (node, arguments), (other, expected) = ours.send(result), theirs.send(result)
            if node.target != other.target or not is_same(arguments, expected):
                return False
            if node.op == "output":
                return True
            result = other.meta.get("val")
    except (DifferenceError, ArithmeticError, ValueError):
        return False


def does_the_same(general: ExportedProgram, special: ExportedProgram) -> bool:
    ours, theirs = weights_of(general), weights_of(special)
    specs = zip(special.graph_signature.input_specs, inputs_of(special.graph_module), strict=True)
    given, weights = [], {}
    for spec, value in specs:
        if spec.kind == InputKind.USER_INPUT:
            given.append(value)
        elif spec.target in ours and spec.target in theirs and is_equal(ours[spec.target], theirs[spec.target]):
            weights[spec.target] = value
    users = iter(given)
    inputs = [
        next(users) if spec.kind == InputKind.USER_INPUT else weights.get(spec.target, own)
        for spec, own in zip(general.graph_signature.input_specs, inputs_of(general.graph_module), strict=True)
    ]
    return runs_alike(general.graph_module, inputs, special.graph_module)


def is_equal(a: torch.Tensor, b: torch.Tensor) -> bool:
    if identity_of(a) == identity_of(b):
        return True
    if (a.dtype, a.shape, a.device, a.layout) != (b.dtype, b.shape, b.device, torch.strided):
        return False
    return bool(torch.equal(*(x.detach().flatten().contiguous().view(torch.uint8) for x in (a, b))))
