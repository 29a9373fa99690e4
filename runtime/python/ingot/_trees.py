"""Nested arguments and results, to and from the flat lists of the C ABI."""

import sys
from collections.abc import Callable, Mapping, Sequence
from operator import itemgetter
from typing import Any

from ingot._native import Error

Tree = dict[str, Any]  # As the signature has it.


def is_flat_tuple(tree: Tree, count: int) -> bool:
    return bool(tree["kind"] == "tuple" and tree["children"] == [{"kind": "leaf", "position": i} for i in range(count)])


def keys_of(tree: Tree) -> list[Any]:
    return [tuple(key) if isinstance(key, list) else key for key in tree["keys"]]


def constant_of(tree: Tree) -> Any:
    return float(tree["float"]) if "float" in tree else tree["value"]


def is_same_constant(value: Any, expected: Any) -> bool:
    if isinstance(expected, list):
        is_sequence = isinstance(value, tuple | list) and len(value) == len(expected)
        return is_sequence and all(map(is_same_constant, value, expected))
    if not isinstance(value, str | int | float | None):
        return False
    return bool(value == expected or (value != value and expected != expected))


def as_container(value: Any) -> Any:
    """What export saw of an object whose class is registered with PyTorch, such as transformers' DynamicCache."""
    registered = getattr(sys.modules.get("torch.utils._pytree"), "SUPPORTED_NODES", {})
    if isinstance(value, tuple | list | Mapping) or type(value) not in registered:
        return value
    children, context = registered[type(value)].flatten_fn(value)
    for names in (context, *context[:1]) if isinstance(context, list) else ():  # The names may come before more.
        if isinstance(names, list) and len(names) == len(children) and all(isinstance(name, str) for name in names):
            return dict(zip(names, children, strict=True))
    return list(children)


def items_of(tree: Tree, value: Any, path: str) -> list[tuple[Any, Any]]:
    """The children of `value` with their keys, in the tree's order."""
    value = as_container(value)
    if tree["kind"] != "dict":
        count = len(tree["children"])
        if not isinstance(value, tuple | list):
            raise Error(f"argument {path} must be a {tree['kind']} of {count}, not {type(value).__name__}")
        if len(value) != count:
            raise Error(f"argument {path} has {len(value)} items but must have {count}")
        return list(enumerate(value))
    keys = keys_of(tree)
    if isinstance(value, Mapping):
        if value.keys() != set(keys):
            raise Error(f"argument {path} has the keys {list(value)} but must have {keys}")
        return [(key, value[key]) for key in keys]
    if not all(isinstance(key, str) and hasattr(value, key) for key in keys):  # A dataclass will do.
        raise Error(f"argument {path} must be a dict with the keys {keys}, not {type(value).__name__}")
    return [(key, getattr(value, key)) for key in keys]


def gather(tree: Tree, value: Any, path: str, leaves: list[Any]) -> None:
    if tree["kind"] == "leaf":
        leaves[tree["position"]] = value
    elif tree["kind"] == "constant":
        if not is_same_constant(value, constant_of(tree)):
            raise Error(f"argument {path} is {value!r} but was exported as the constant {constant_of(tree)!r}")
    else:
        for child, (key, item) in zip(tree["children"], items_of(tree, value, path), strict=True):
            gather(child, item, f"{path}[{key!r}]", leaves)


class Parameters:
    """Binds a call's arguments as Python would bind them to the exported method."""

    def __init__(self, entry: Mapping[str, Any]) -> None:
        self.name: str = entry["name"]
        self.names: list[str] = entry["argument_names"]
        self.trees: list[Tree] = entry["positional"]["children"] + entry["keywords"]["children"]
        self.leaf_count = len(entry["inputs"])

    def flatten(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> tuple[Any, ...]:
        if len(args) > len(self.trees):
            raise Error(f"{self.name} takes {len(self.trees)} arguments ({', '.join(self.names)}) but got {len(args)}")
        rest = self.names[len(args) :]
        if len(kwargs) != len(rest) or not all(name in kwargs for name in rest):
            raise self.mismatch(rest, kwargs)
        leaves: list[Any] = [None] * self.leaf_count
        values = [*args, *(kwargs[name] for name in rest)]
        for tree, value, name in zip(self.trees, values, self.names, strict=True):
            gather(tree, value, name, leaves)
        return tuple(leaves)

    def mismatch(self, wanted: list[str], kwargs: Mapping[str, Any]) -> Error:
        for name in kwargs:
            if name not in self.names:
                return Error(f"{self.name} has no argument '{name}': it takes ({', '.join(self.names)})")
            if name not in wanted:
                return Error(f"{self.name} got argument '{name}' twice")
        return Error(f"{self.name} is missing {', '.join(repr(name) for name in wanted if name not in kwargs)}")


def builder_of(tree: Tree) -> Callable[[Sequence[Any]], Any]:
    """A function from the leaves to the nested result."""
    if tree["kind"] == "leaf":
        return itemgetter(tree["position"])
    if tree["kind"] == "constant":
        return lambda _: constant_of(tree)
    children = [builder_of(child) for child in tree["children"]]
    if tree["kind"] == "dict":
        items = list(zip(keys_of(tree), children, strict=True))
        return lambda leaves: {key: build(leaves) for key, build in items}
    container = tuple if tree["kind"] == "tuple" else list
    return lambda leaves: container([build(leaves) for build in children])
