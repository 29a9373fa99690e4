"""Python functions as custom operators. They see copies, so what they keep stays valid."""

from collections.abc import Callable, Iterator
from typing import Any

from ingot import _frameworks

Memory = tuple[memoryview, tuple[int, ...], _frameworks.Place]
Argument = tuple[str, int, int, Memory]  # IngotArgument's name, kind, item_count and tensor.

NONE, TENSOR, NUMBER, TEXT, LIST = range(5)


class Operator:
    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function
        self.adapter = _frameworks.default_adapter(is_cuda=False)

    def __call__(self, arguments: list[Argument], outputs: list[Memory]) -> None:
        rest = iter(arguments)
        tensors: list[tuple[str, memoryview, Any]] = []
        keywords = {argument[0]: self.value_of(argument, rest, tensors) for argument in rest}
        try:
            results = self.function(**keywords)
        except Exception as error:
            raise RuntimeError(f"{type(error).__name__}: {error}") from None
        for name, memory, tensor in tensors:
            if bytes(memory) != bytes(self.adapter.bytes_of(tensor)):
                raise RuntimeError(f"it must not mutate its argument '{name}'")
        self.store(list(results) if isinstance(results, tuple | list) else [results], outputs)

    def value_of(self, argument: Argument, rest: Iterator[Argument], tensors: list[tuple[str, memoryview, Any]]) -> Any:
        name, kind, item_count, (memory, shape, place) = argument
        if kind == LIST:
            return [self.value_of(next(rest), rest, tensors) for _ in range(item_count)]
        if kind in (NONE, TEXT):
            return None if kind == NONE else str(memory, "utf-8")
        tensor = self.adapter.maker(shape, place)()
        self.adapter.bytes_of(tensor)[:] = memory
        if kind == NUMBER:
            return tensor.item()
        tensors.append((name, memory, tensor))
        return tensor

    def store(self, results: list[Any], outputs: list[Memory]) -> None:
        if len(results) != len(outputs):
            raise RuntimeError(f"it gave {len(results)} results but must give {len(outputs)}")
        for index, (result, (memory, shape, place)) in enumerate(zip(results, outputs, strict=True)):
            adapter = _frameworks.adapter_of(type(result))
            wanted = f"{_frameworks.dtype_name(place)}{list(shape)}"
            given = f"{result.dtype}{list(result.shape)}".removeprefix("torch.") if adapter else type(result).__name__
            if adapter is None or given != wanted:
                raise RuntimeError(f"result {index} is {given} but must be {wanted}")
            memory[:] = adapter.bytes_of(adapter.dense(result))
