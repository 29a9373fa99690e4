"""Exporting a module so that every size that its library accepts gives eager's answer."""

import os
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from ingot._native import Error


class Exported:
    """What `ingot.export` gives, for `ingot.compile`. Like an ExportedProgram, it refers to the module's weights."""

    def __init__(self, programs: Sequence[Any]) -> None:
        self._programs = programs

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes a .pt2 file for the `ingot` command, replacing `path` only when the file is whole."""
        from ingot._exporting import saving

        target = Path(path).resolve()
        with tempfile.TemporaryDirectory(prefix=".ingot-", dir=target.parent) as folder:
            saving.save(self._programs, written := Path(folder, "model.pt2"), is_exact=True, state_names=None)
            written.replace(target)


def export(
    module: Any, args: Sequence[Any], kwargs: Mapping[str, Any] | None = None, dynamic_shapes: Any = None
) -> Exported:
    """Takes what `torch.export.export` does, and also finds out what the module does where sizes are 0 or 1."""
    import torch

    from ingot._exporting.programs import programs_of

    if not isinstance(module, torch.nn.Module):
        raise Error(f"expected a torch.nn.Module, not {type(module).__name__}")
    if not isinstance(args, tuple | list):
        raise Error(f"args must be a tuple of the example's positional arguments, not {type(args).__name__}")
    return Exported(programs_of(module, args, kwargs or {}, dynamic_shapes))
