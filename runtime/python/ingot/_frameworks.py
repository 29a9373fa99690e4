"""What the extension asks of torch and NumPy. Neither is imported unless the caller uses it."""

import functools
import importlib
import sys
from collections.abc import Callable
from typing import Any, Protocol

# DLPack's type code, the bits of an element, and the CUDA device or -1.
Place = tuple[int, int, int]

TYPE_CODES = {"int": 0, "uint": 1, "float": 2, "bfloat": 4, "complex": 5, "bool": 6}
FLOAT8_CODES = {"float8_e4m3fn": 10, "float8_e5m2": 12, "float8_e8m0fnu": 14}
FLOAT8_NAMES = {code: name for name, code in FLOAT8_CODES.items()}
FAMILIES = {code: family for family, code in TYPE_CODES.items()}


def place_of(dtype: str, device: int) -> Place:
    if dtype in FLOAT8_CODES:
        return FLOAT8_CODES[dtype], 8, device
    family = dtype.rstrip("0123456789")
    return TYPE_CODES[family], int(dtype.removeprefix(family) or 8), device


def dtype_name(place: Place) -> str:
    if place[0] in FLOAT8_NAMES:
        return FLOAT8_NAMES[place[0]]
    family = FAMILIES[place[0]]
    return family if family == "bool" else f"{family}{place[1]}"


class Adapter(Protocol):
    is_torch: bool
    exchange: object  # The capsule of DLPack's C exchange API, or None.

    def export(self, tensor: Any) -> Any:
        """A form that the extension can read, of a tensor that it cannot read directly."""

    def maker(self, shape: tuple[int, ...], place: Place) -> Callable[[], Any]:
        """A function that gives a new tensor, not initialised."""

    def dense(self, tensor: Any) -> Any:
        """The tensor, or a copy of it, in row-major order in host memory."""

    def bytes_of(self, dense: Any) -> memoryview: ...


class Torch:
    is_torch = True

    def __init__(self, tensor_type: type) -> None:
        self.torch = sys.modules["torch"]
        self.exchange: object = getattr(tensor_type, "__dlpack_c_exchange_api__", None)
        self.note_written = self.torch.autograd.graph.increment_version
        self.maker_of = functools.lru_cache(maxsize=1024)(self.new_maker)

    def resolved(self, tensor: Any) -> Any:
        return tensor.resolve_conj().resolve_neg()

    def export(self, tensor: Any) -> Any:
        return self.torch.utils.dlpack.to_dlpack(tensor)

    def maker(self, shape: tuple[int, ...], place: Place) -> Callable[[], Any]:
        return self.maker_of(shape, place)

    def new_maker(self, shape: tuple[int, ...], place: Place) -> Callable[[], Any]:
        dtype, device = getattr(self.torch, dtype_name(place)), "cpu" if place[2] < 0 else f"cuda:{place[2]}"
        # Torch's own compiled code allocates with this, which skips the dispatcher. It uses the current device.
        direct = getattr(self.torch._C._dynamo.guards, "_empty_strided_cuda", None)
        template = self.torch.empty(0, dtype=dtype, device=device)
        if direct and template.is_cuda and self.torch.cuda.device_count() == 1:
            strides = self.torch.empty(shape, device="meta").stride()
            return functools.partial(direct, shape, strides, dtype)
        return functools.partial(template.new_empty, shape)  # It parses fewer arguments than torch.empty.

    def dense(self, tensor: Any) -> Any:
        return self.resolved(tensor.detach().cpu()).contiguous()

    def bytes_of(self, dense: Any) -> memoryview:
        return memoryview(dense.as_strided((dense.numel(),), (1,)).view(self.torch.uint8).numpy())


class NumPy:
    is_torch = False
    exchange: object = None

    def __init__(self) -> None:
        self.numpy = sys.modules["numpy"]
        self.dtypes: dict[Place, Any] = {}

    def export(self, tensor: Any) -> Any:
        """The bits of a type that the buffer protocol cannot describe, and its DLPack code."""
        if tensor.dtype.name != "bfloat16" and tensor.dtype.name not in FLOAT8_CODES:
            return None
        code, bits, _ = place_of(tensor.dtype.name, -1)
        return tensor.view(f"uint{bits}"), code

    def maker(self, shape: tuple[int, ...], place: Place) -> Callable[[], Any]:
        dtype = self.dtypes.get(place)
        if dtype is None:
            if dtype_name(place) in ("bfloat16", *FLOAT8_CODES):
                importlib.import_module("ml_dtypes")  # It teaches NumPy the name.
            dtype = self.dtypes[place] = self.numpy.dtype(dtype_name(place))
        return functools.partial(self.numpy.empty, shape, dtype)

    def dense(self, tensor: Any) -> Any:
        return self.numpy.asarray(tensor, order="C")

    def bytes_of(self, dense: Any) -> memoryview:
        return memoryview(dense.reshape(-1).view("uint8"))


def adapter_of(candidate: type) -> Adapter | None:
    torch, numpy = sys.modules.get("torch"), sys.modules.get("numpy")
    if torch and issubclass(candidate, torch.Tensor):
        return Torch(candidate)
    if numpy and issubclass(candidate, (numpy.ndarray, numpy.generic)):
        return NumPy()
    return None


def default_type(is_cuda: bool) -> Any:
    """The type of results when no argument is a tensor."""
    if is_cuda or sys.modules.get("torch"):
        return importlib.import_module("torch").Tensor
    return importlib.import_module("numpy").ndarray


def default_adapter(is_cuda: bool) -> Adapter:
    adapter = adapter_of(default_type(is_cuda))
    assert adapter is not None
    return adapter


def active_cuda() -> Any:
    torch = sys.modules.get("torch")
    return torch.cuda if torch and torch.cuda.is_initialized() else None


def current_device() -> int:
    cuda = active_cuda()
    return int(cuda.current_device()) if cuda else 0


def current_stream(device: int) -> int:
    # torch.cuda.current_stream builds a Python object, which costs more than a small model.
    return int(sys.modules["torch"]._C._cuda_getCurrentRawStream(device)) if active_cuda() else 0
