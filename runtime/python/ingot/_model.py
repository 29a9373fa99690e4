"""A loaded library: its entry points and its state."""

import json
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NoReturn, Self

from ingot import _frameworks, _native
from ingot._native import Error
from ingot._operators import Operator
from ingot._trees import Parameters, builder_of, is_flat_tuple
from ingot._weights import Weights, native_weights

SEED, DRAWING_CALLS = "random:seed", "random:calls"


class Library:
    """What all users of one loaded file share."""

    def __init__(self, native: _native.Model, device: int, operators: Mapping[str, Operator]) -> None:
        self.native = native
        self.operators = operators  # The extension only borrows them.
        text, self.target, self.threads = native.describe()
        self.signature: dict[str, Any] = json.loads(text.decode(errors="replace"))
        self.device = device if self.target == "cuda" else -1


class State(Mapping[str, Any]):
    """The buffers that calls change, by name. Reading one gives a copy."""

    def __init__(self, library: Library) -> None:
        self._library = library
        self._native = _native.State(library.native)
        self._buffers = {buffer["name"]: buffer for buffer in library.signature["state"]}

    def reset(self) -> None:
        """Restores the exported values."""
        self._native.reset()

    def seed(self, seed: int) -> None:
        """Starts the random numbers that calls draw anew, from a seed of 64 bits."""
        if SEED not in self:
            raise Error("the model draws no random numbers")
        for name, value in ((SEED, (seed + 2**63) % 2**64 - 2**63), (DRAWING_CALLS, 0)):
            tensor = self[name]
            tensor[...] = value
            self[name] = tensor

    def copy(self) -> "State":
        other = State(self._library)
        other._native.copy_from(self._native)
        return other

    def __getitem__(self, name: str) -> Any:
        buffer, device = self._buffers[name], self._library.device
        adapter = _frameworks.default_adapter(is_cuda=device >= 0)
        tensor = adapter.maker(tuple(buffer["shape"]), _frameworks.place_of(buffer["dtype"], device))()
        self._native.transfer(name, tensor, True)
        return tensor

    def __setitem__(self, name: str, tensor: Any) -> None:
        self._native.transfer(name, tensor, False)

    def __contains__(self, name: object) -> bool:
        return name in self._buffers

    def __iter__(self) -> Iterator[str]:
        return iter(self._buffers)

    def __len__(self) -> int:
        return len(self._buffers)


Leaves = list[tuple[str, str, bool]]


def binding_of(state: State, index: int) -> tuple[_native.State, bool, int, Leaves, Leaves]:
    """What the extension needs to know of an entry point."""
    entry = state._library.signature["entries"][index]
    inputs, outputs = (
        [(f"{role} {leaf['name']}", leaf["kind"], leaf.get("mutated", False)) for leaf in entry[f"{role}s"]]
        for role in ("input", "output")
    )
    return state._native, len(state) > 0, index, inputs, outputs


def result_form(entry: Mapping[str, Any]) -> str:
    if entry["results"]["kind"] == "leaf" and len(entry["outputs"]) == 1:
        return "leaf"
    return "tuple" if is_flat_tuple(entry["results"], len(entry["outputs"])) else "nested"


class FlatEntry(_native.Entry):
    """An entry point that takes the signature's inputs in order, and returns a tuple of its outputs."""

    _library: Library
    _refusal: str

    def __new__(cls, state: State, index: int, refusal: str | None) -> Self:
        self = super().__new__(cls, *binding_of(state, index), refusal is None, "tuple")
        self._library = state._library
        names = [leaf["name"] for leaf in state._library.signature["entries"][index]["inputs"]]
        self._refusal = refusal or f"a flat call takes exactly these, by position: {names}"
        return self

    def _flatten(self, *_: Any) -> NoReturn:
        raise Error(self._refusal)


class Entry(_native.Entry):
    """One entry point, bound to a state. It takes and returns what the exported module does."""

    flat: FlatEntry
    _library: Library
    _parameters: Parameters
    _refusal: str | None  # If set, the answer to every call.
    _unflatten: Callable[[Sequence[Any]], Any]

    def __new__(cls, state: State, index: int, refusal: str | None = None) -> Self:
        entry = state._library.signature["entries"][index]
        takes_leaves = is_flat_tuple(entry["positional"], len(entry["inputs"])) and not entry["keywords"]["children"]
        self = super().__new__(cls, *binding_of(state, index), takes_leaves and not refusal, result_form(entry))
        self._library = state._library
        self._refusal = refusal
        self.flat = FlatEntry(state, index, refusal)
        self._parameters = Parameters(entry)
        self._unflatten = builder_of(entry["results"])
        return self

    def batch(self, states: Sequence[State], /, *args: Any, **kwargs: Any) -> Any:
        """One call for each of `states`. Every tensor or number has one more axis in front, with a row for each."""
        for row, state in enumerate(states):
            if not isinstance(state, State):
                raise Error(f"row {row}: expected a State, such as model.new_state(), not {type(state).__name__}")
        results = self._call_batch([state._native for state in states], self._flatten(args, kwargs))
        return self._unflatten(results if isinstance(results, tuple) else [results])

    def _flatten(self, args: Sequence[Any], kwargs: Mapping[str, Any] | None = None) -> tuple[Any, ...]:
        if self._refusal:
            raise Error(self._refusal)
        return self._parameters.flatten(args, kwargs or {})


class Model(Entry):
    """A compiled library with one state. Calling it calls its only entry point, or else `forward`."""

    state: State
    entries: Mapping[str, Entry]

    def __new__(cls, state: State) -> Self:
        names = [entry["name"] for entry in state._library.signature["entries"]]
        is_callable = len(names) == 1 or "forward" in names
        refusal = None if is_callable else f"the library has the entry points {names}: call model.entries[NAME]"
        self = super().__new__(cls, state, names.index("forward") if "forward" in names else 0, refusal)
        self.state = state
        self.entries = {name: Entry(state, index) for index, name in enumerate(names)}
        return self

    def new_state(self) -> State:
        """A state with the exported values."""
        return State(self._library)

    def with_state(self, state: State | None = None) -> "Model":
        """A model that shares this one's weights and threads, with `state` or else a fresh one."""
        if state is not None and state._library is not self._library:
            raise Error("the state belongs to another model")
        return Model(State(self._library) if state is None else state)

    def cancel(self) -> None:
        """Makes the calls that other threads are running with this model's state raise an Error."""
        self.state._native.cancel()

    def wait(self) -> None:
        """Waits for the GPU to finish the calls that have returned, and raises if a deferred check failed."""
        self._library.native.wait()

    def release_workspace(self) -> None:
        """Gives back the workspace that no running call uses. Later calls allocate theirs again."""
        self._library.native.release_workspace()

    @property
    def workspace_bytes(self) -> int:
        """What earlier calls have left allocated, over all threads and states."""
        return self._library.native.workspace_bytes()

    @property
    def signature(self) -> dict[str, Any]:
        return self._library.signature

    @property
    def target(self) -> str:
        """The code that runs: "x86-64-v3", "x86-64-v4", "arm64" or "cuda"."""
        return self._library.target

    @property
    def threads(self) -> int:
        return self._library.threads


def load(
    path: str | os.PathLike[str],
    threads: int | None = None,
    *,
    device: int | None = None,
    memory_limit: int | None = None,
    defer_checks: bool = False,
    weights: Weights = None,
    operators: Mapping[str, Callable[..., Any]] | None = None,
) -> Model:
    """Loads a library made by `ingot compile`.

    `threads` defaults to the processors that the process may use, and `device` to torch's current CUDA device.
    `memory_limit` bounds the bytes of one call's workspace and outputs. `weights` is a state dict or a file that
    holds one, for a library with external weights. `operators` has a function for each custom operator, by name.
    With `defer_checks`, a CUDA call does not wait for its checks on data: the next call or `wait` reports them.
    """
    for name, value, end in (("threads", threads, 2**31), ("memory_limit", memory_limit, 2**63)):
        if value is not None and not 0 < value < end:
            raise Error(f"{name} is {value} but must be positive and below {end}")
    device = _frameworks.current_device() if device is None else device
    functions = {name: Operator(function) for name, function in (operators or {}).items()}
    native = _native.Model(
        os.fsencode(path), threads or 0, device, memory_limit or 0, defer_checks, native_weights(weights), functions
    )
    return Model(State(Library(native, device, functions)))
