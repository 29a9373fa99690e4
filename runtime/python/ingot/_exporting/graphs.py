"""Questions about an exported graph."""

from collections.abc import Iterator
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.fx import GraphModule, Node
from torch.utils import _pytree as pytree

aten = torch.ops.aten
SQUEEZES = (aten.squeeze, aten.squeeze_, aten.squeeze_copy)
VIEWS_OR_COPIES = (aten.contiguous, aten.reshape, aten.reshape_as, aten.flatten, aten.ravel, aten.to)


def nodes_of(program: ExportedProgram) -> Iterator[Node]:
    for module in program.graph_module.modules():
        if isinstance(module, GraphModule):
            yield from module.graph.nodes


def tensors_of(nodes: Any) -> list[torch.Tensor]:
    """What tracing made for a node or a list of them."""
    values = [node.meta.get("val") for node in pytree.tree_leaves(nodes) if isinstance(node, Node)]
    return [value for value in pytree.tree_leaves(values) if isinstance(value, torch.Tensor)]


def storage_of(tensor: torch.Tensor) -> int:
    return int(tensor.untyped_storage()._cdata) if tensor.layout == torch.strided else id(tensor)


def symbolic_sizes(program: ExportedProgram) -> set[Any]:
    shapes = (tensor.shape for tensor in tensors_of(list(nodes_of(program))))
    return {size.node.expr for shape in shapes for size in shape if isinstance(size, torch.SymInt)}


def written_storages(program: ExportedProgram) -> set[int]:
    written: set[int] = set()
    for node in nodes_of(program):
        if not isinstance(node.target, torch._ops.OpOverload):
            continue
        for position, parameter in enumerate(node.target._schema.arguments):
            if parameter.alias_info is not None and parameter.alias_info.is_write:
                argument = node.args[position] if position < len(node.args) else node.kwargs.get(parameter.name)
                written.update(map(storage_of, tensors_of(argument)))
    return written


def sizes_that_decide_structure(program: ExportedProgram) -> Iterator[torch.SymInt]:
    """Where one of these is 1, an axis is dropped, or a write goes through a view instead of into a copy."""
    written = written_storages(program)
    for node in nodes_of(program):
        operator = getattr(node.target, "overloadpacket", None)
        if operator not in SQUEEZES + VIEWS_OR_COPIES:
            continue
        operand, result = tensors_of([node.args[0], node])
        sizes = list(operand.shape)
        if operator in VIEWS_OR_COPIES:
            storages = {storage_of(operand), storage_of(result)}
            if len(storages) == 1 or not storages & written or operand.dtype != result.dtype:
                continue
        elif sizes and len(node.args) > 1:
            sizes = [sizes[dim] for dim in pytree.tree_leaves(node.args[1])]
        yield from (size for size in sizes if isinstance(size, torch.SymInt))


def was_loaded(program: ExportedProgram) -> bool:
    return "treespec_namedtuple_fields" in program.graph_module.meta  # Only loading sets it.


def lost_its_guards(program: ExportedProgram) -> bool:
    """Decomposing rebuilds the guards from what tracing knew, which a loaded program does not."""
    was_retraced = any("original_aten" in node.meta for node in program.graph.nodes)  # Files do not keep it.
    inputs = [node.meta.get("val") for node in program.graph.find_nodes(op="placeholder")]
    sizes = [size for value in inputs for size in getattr(value, "shape", [value])]
    is_dynamic = any(isinstance(size, torch.SymInt) for size in sizes)
    return was_loaded(program) and was_retraced and is_dynamic and not getattr(program, "_guards_code", None)


def weights_of(program: ExportedProgram) -> dict[str, torch.Tensor]:
    """The real parameters, buffers and constants."""
    weights = {**program.state_dict, **program.constants}
    return {name: weight for name, weight in weights.items() if isinstance(weight, torch.Tensor)}


def identity_of(weight: torch.Tensor) -> tuple[Any, ...]:
    """Equal for what is one tensor, also under several Python objects."""
    if weight.layout != torch.strided or weight.numel() == 0:
        return (weight.dtype, weight.shape, weight.layout, weight.numel() and id(weight))
    return (weight.dtype, weight.shape, weight.device, weight.data_ptr(), weight.stride())
