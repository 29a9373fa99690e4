"""A module's example arguments and their dynamic axes, from which examples of other sizes are made."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch.export import AdditionalInputs, Dim, ShapesCollection
from torch.export.dynamic_shapes import _check_dynamic_shapes, _combine_args, _IntWrapper, _tree_map_with_path
from torch.utils import _pytree as pytree

Point = tuple[int, ...]  # A size for each dynamic axis.


@dataclass(frozen=True)
class Axis:
    """A dynamic dimension of a tensor argument, or with no `dim` a dynamic integer."""

    leaf: int
    dim: int | None
    declared: Any  # A Dim, Dim.DYNAMIC or Dim.AUTO.
    name: str

    def size_in(self, leaves: Sequence[Any]) -> Any:
        return leaves[self.leaf] if self.dim is None else leaves[self.leaf].shape[self.dim]

    @property
    def source(self) -> str:
        """As a file's guards spell it."""
        return f"L['flat_args'][{self.leaf}]" + ("" if self.dim is None else f".size()[{self.dim}]")

    @property
    def may_be_fixed(self) -> bool:
        return not isinstance(self.declared, Dim) and self.declared.type == Dim.AUTO.type


def is_dynamic(declared: Any) -> bool:
    return isinstance(declared, Dim) or (isinstance(declared, type(Dim.AUTO)) and declared.type != Dim.STATIC.type)


def axes_of(leaf: int, value: Any, declared: Any, name: str) -> Iterator[Axis]:
    if not isinstance(value, torch.Tensor):
        if is_dynamic(declared):
            yield Axis(leaf, None, declared, name)
        return
    for dim, each in declared.items() if isinstance(declared, Mapping) else enumerate(declared or ()):
        if is_dynamic(each):
            yield Axis(leaf, dim % value.dim(), each, f"{name}.shape[{dim}]")


def separate(leaf: Any) -> Any:
    """Tracing tells inputs apart by identity, and would take one tensor that is passed twice for one input."""
    if isinstance(leaf, torch.Tensor):
        return leaf.detach()
    return _IntWrapper(leaf) if isinstance(leaf, int) else leaf


class Arguments:
    def __init__(
        self, module: torch.nn.Module, args: Sequence[Any], kwargs: Mapping[str, Any], dynamic_shapes: Any
    ) -> None:
        if isinstance(dynamic_shapes, AdditionalInputs | ShapesCollection):
            dynamic_shapes = dynamic_shapes.dynamic_shapes(module, args, kwargs)
        given, self._tree = pytree.tree_flatten((tuple(args), dict(kwargs)))
        boxed = [separate(leaf.val if isinstance(leaf, _IntWrapper) else leaf) for leaf in given]
        self._leaves = [leaf.val if isinstance(leaf, _IntWrapper) else leaf for leaf in boxed]
        self._positions = {id(leaf): position for position, leaf in enumerate(boxed)}
        self._boxed = boxed  # Keeps those identities taken.
        self._by_name = _combine_args(module, *pytree.tree_unflatten(boxed, self._tree))
        self.axes: list[Axis] = []
        if dynamic_shapes:
            _check_dynamic_shapes(self._by_name, dynamic_shapes)
            self._find_axes(dynamic_shapes)
        self.example: Point = tuple(axis.size_in(self._leaves) for axis in self.axes)

    def _find_axes(self, dynamic_shapes: Any) -> None:
        def note(path: Any, value: Any, declared: Any) -> None:
            name = path[0].key + pytree.keystr(path[1:]) if hasattr(path[0], "key") else pytree.keystr(path)
            if id(value) in self._positions:
                self.axes += axes_of(self._positions[id(value)], value, declared, name)

        if not isinstance(dynamic_shapes, Mapping):
            dynamic_shapes = dict(zip(self._by_name, dynamic_shapes, strict=True))
        _tree_map_with_path(note, self._by_name, dynamic_shapes, tree_name="inputs")

    def at(self, point: Point) -> tuple[tuple[Any, ...], dict[str, Any], Any]:
        """What to export with. Tracing reads no elements, so a resized tensor is left uninitialised."""
        leaves = list(self._leaves)
        shapes: dict[int, Any] = {}
        for axis, size in zip(self.axes, point, strict=True):
            leaf = leaves[axis.leaf]
            if axis.dim is None:
                leaves[axis.leaf], shapes[axis.leaf] = size, Dim.AUTO
                continue
            if size != leaf.shape[axis.dim]:
                shape = (*leaf.shape[: axis.dim], size, *leaf.shape[axis.dim + 1 :])
                order = self._leaves[axis.leaf].dim_order()
                leaves[axis.leaf] = torch.empty_permuted(shape, order, dtype=leaf.dtype, device=leaf.device)
            if size > 1:
                shapes.setdefault(axis.leaf, {})[axis.dim] = Dim.AUTO
        args, kwargs = pytree.tree_unflatten(leaves, self._tree)
        dynamic = _tree_map_with_path(lambda _, leaf: shapes.get(self._positions.get(id(leaf), -1)), self._by_name)
        return args, kwargs, dynamic if shapes else None

    def declarations(self, sizes: Sequence[Any]) -> Iterator[tuple[Axis, Any]]:
        """What `dynamic_shapes` states about `sizes`, which may be symbolic."""
        roots: dict[str, Any] = {}
        for axis, size in sorted(zip(self.axes, sizes, strict=True), key=lambda pair: line_of(pair[0].declared)):
            declared = axis.declared
            if declared.min is not None:
                yield axis, size >= declared.min
            if isinstance(declared.max, int):
                yield axis, size <= declared.max
            if isinstance(declared, Dim):
                slope, intercept = line_of(declared)
                root = roots.setdefault(getattr(declared, "root", declared).__name__, (size - intercept) // slope)
                yield axis, size == root * slope + intercept


def line_of(declared: Any) -> tuple[int, int]:
    """The slope and intercept of a derived Dim."""
    derive = getattr(declared, "fn", lambda root: root)
    return int(derive(1) - derive(0)), int(derive(0))
