"""Python functions as custom operators. They see copies, so what they keep stays valid."""

import importlib
import math
from collections.abc import Callable, Iterator
from types import SimpleNamespace
from typing import Any

from ingot import _frameworks

Memory = tuple[memoryview | int, tuple[int, ...], _frameworks.Place]  # On a GPU, it starts with an address.
Argument = tuple[str, int, int, Memory]  # IngotArgument's name, kind, item_count and tensor.
Copy = tuple[Any, Callable[[], bool]]  # A tensor, and a test of whether it has been written.

NONE, TENSOR, NUMBER, TEXT, LIST = range(5)


def view_on_gpu(address: int, shape: tuple[int, ...], place: _frameworks.Place) -> Any:
    torch = importlib.import_module("torch")
    dtype, device = getattr(torch, _frameworks.dtype_name(place)), f"cuda:{place[2]}"
    if 0 in shape:
        return torch.empty(shape, dtype=dtype, device=device)
    # As bytes, since the interface has no bfloat16.
    layout = {"shape": (math.prod(shape) * dtype.itemsize,), "typestr": "|u1", "data": (address, False), "version": 2}
    return torch.as_tensor(SimpleNamespace(__cuda_array_interface__=layout), device=device).view(dtype).view(shape)


def copy_on_gpu(address: int, shape: tuple[int, ...], place: _frameworks.Place) -> Copy:
    """Comparing the values would wait for the device, so autograd's version tells of a write."""
    with importlib.import_module("torch").inference_mode(False):
        tensor = view_on_gpu(address, shape, place).clone()
    return tensor, lambda: tensor._version != 0


class Operator:
    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function
        self.adapter = _frameworks.default_adapter(is_cuda=False)

    def __call__(self, arguments: list[Argument], outputs: list[Memory]) -> None:
        rest = iter(arguments)
        write_tests: list[tuple[str, Callable[[], bool]]] = []
        keywords = {argument[0]: self.value_of(argument, rest, write_tests) for argument in rest}
        try:
            results = self.function(**keywords)
        except Exception as error:
            raise RuntimeError(f"{type(error).__name__}: {error}") from None
        for name, is_written in write_tests:
            if is_written():
                raise RuntimeError(f"it must not mutate its argument '{name}'")
        self.store(list(results) if isinstance(results, tuple | list) else [results], outputs)

    def value_of(
        self, argument: Argument, rest: Iterator[Argument], write_tests: list[tuple[str, Callable[[], bool]]]
    ) -> Any:
        name, kind, item_count, (memory, shape, place) = argument
        if kind == LIST:
            return [self.value_of(next(rest), rest, write_tests) for _ in range(item_count)]
        if isinstance(memory, int):
            tensor, is_written = copy_on_gpu(memory, shape, place)
        elif kind in (NONE, TEXT):
            return None if kind == NONE else str(memory, "utf-8")
        else:
            tensor, is_written = self.copy_on_host(memory, shape, place)
        if kind == NUMBER:
            return tensor.item()
        write_tests.append((name, is_written))
        return tensor

    def copy_on_host(self, memory: memoryview, shape: tuple[int, ...], place: _frameworks.Place) -> Copy:
        tensor = self.adapter.maker(shape, place)()
        self.adapter.bytes_of(tensor)[:] = memory
        return tensor, lambda: bytes(memory) != bytes(self.adapter.bytes_of(tensor))

    def store(self, results: list[Any], outputs: list[Memory]) -> None:
        if len(results) != len(outputs):
            raise RuntimeError(f"it gave {len(results)} results but must give {len(outputs)}")
        for index, (result, (memory, shape, place)) in enumerate(zip(results, outputs, strict=True)):
            adapter = _frameworks.adapter_of(type(result))
            wanted = f"{_frameworks.dtype_name(place)}{list(shape)}"
            given = f"{result.dtype}{list(result.shape)}".removeprefix("torch.") if adapter else type(result).__name__
            if adapter is None or given != wanted:
                raise RuntimeError(f"result {index} is {given} but must be {wanted}")
            if not isinstance(memory, int):
                memory[:] = adapter.bytes_of(adapter.dense(result))
            elif adapter.is_torch:
                view_on_gpu(memory, shape, place).copy_(result.detach())
            else:
                raise RuntimeError(f"result {index} is a NumPy array, but a CUDA model takes torch tensors")
