"""Writes a .pt2 file that also holds what only ingot reads: see Manifest in the compiler."""

import copy
import io
import json
import zipfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, BinaryIO
from unittest import mock

import torch
from torch.export import ExportedProgram
from torch.utils import _pytree as pytree

from ingot._exporting.graphs import identity_of, weights_of


def write(program: ExportedProgram, file: BinaryIO) -> None:
    """PyTorch has no name for what `topk` and its like return, so those are saved as the tuples that they are."""
    named = pytree.SUPPORTED_SERIALIZED_TYPES
    with mock.patch.dict(named, dict.fromkeys(torch.return_types.all_return_types, named[tuple])):
        torch.export.save(program, file)


def without_shared_weights(program: ExportedProgram, first: ExportedProgram) -> tuple[bytes, list[str]]:
    """The program as a file, and the names of the weights that it still holds."""
    shared = {name: identity_of(weight) for name, weight in weights_of(first).items()}
    own = [name for name, weight in weights_of(program).items() if shared.get(name) != identity_of(weight)]

    def emptied(weights: Mapping[str, Any]) -> dict[str, Any]:
        def stand_in(weight: Any) -> Any:
            return torch.nn.Parameter(torch.zeros(1)) if isinstance(weight, torch.nn.Parameter) else torch.zeros(1)

        return {name: weight if name in own else stand_in(weight) for name, weight in weights.items()}

    stripped = copy.copy(program)
    stripped._state_dict, stripped._constants = emptied(program.state_dict), emptied(program.constants)
    stripped._example_inputs = None
    write(stripped, file := io.BytesIO())
    return file.getvalue(), own


def save(
    programs: Sequence[ExportedProgram], path: Path, *, is_exact: bool, state_names: Mapping[str, str] | None
) -> None:
    with path.open("wb") as file:
        write(programs[0], file)
    alternatives = [without_shared_weights(program, programs[0]) for program in programs[1:]]
    manifest = {
        "format": 1,
        "exact": is_exact,
        "alternatives": [{"own_weights": own} for _, own in alternatives],
        "state_names": state_names,
    }
    with zipfile.ZipFile(path, "a") as archive:
        folder = archive.namelist()[0].rpartition("/")[0].partition("/")[0]
        prefix = f"{folder}/ingot/" if folder else "ingot/"
        # A ZipInfo has a fixed date, so equal programs give equal files.
        archive.writestr(zipfile.ZipInfo(prefix + "manifest.json"), json.dumps(manifest))
        for index, (content, _) in enumerate(alternatives):
            archive.writestr(zipfile.ZipInfo(f"{prefix}alternative_{index}"), content)
