from typing import Any, Self

class Error(RuntimeError):
    status: str

class Model:
    def __new__(
        cls,
        path: bytes,
        threads: int,
        device: int,
        memory_limit: int,
        defer_checks: bool,
        weights: bytes | dict[str, Any] | None,
        operators: dict[str, Any],
        /,
    ) -> Self: ...
    def describe(self) -> tuple[bytes, str, int]: ...
    def wait(self) -> None: ...
    def release_workspace(self) -> None: ...
    def workspace_bytes(self) -> int: ...

class State:
    def __new__(cls, model: Model, /) -> Self: ...
    def reset(self) -> None: ...
    def cancel(self) -> None: ...
    def copy_from(self, other: State, /) -> None: ...
    def transfer(self, name: str, tensor: Any, is_read: bool, /) -> None: ...

class Entry:
    def __new__(
        cls,
        state: State,
        has_state: bool,
        index: int,
        inputs: list[tuple[str, str, bool]],
        outputs: list[tuple[str, str, bool]],
        takes_leaves: bool,
        result_form: str,
        /,
    ) -> Self: ...
    def __call__(self, *args: Any, **kwargs: Any) -> Any: ...
