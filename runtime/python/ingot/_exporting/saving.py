"""Writes a .pt2 file that also holds what only ingot reads: see Manifest in the compiler."""

import copy
import io
import json
import zipfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from torch.export import ExportedProgram

from ingot._exporting.graphs import identity_of, weights_of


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
    torch.export.save(stripped, file := io.BytesIO())
    return file.getvalue(), own


def save(
    programs: Sequence[ExportedProgram], path: Path, *, is_exact: bool, state_names: Mapping[str, str] | None
) -> None:
    with path.open("wb") as file:
        torch.export.save(programs[0], file)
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
