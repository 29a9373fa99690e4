"""Names the weights of several entry points, so that equal names are one tensor and one tensor has one name."""

from collections.abc import Mapping, Sequence
from itertools import count, permutations
from typing import Any

import torch
from torch.export import ExportedProgram

from ingot._exporting.graphs import identity_of, storage_of, tensors_of, weights_of, written_storages
from ingot._native import Error


def written_weights(program: ExportedProgram) -> set[str]:
    storages, signature = written_storages(program), program.graph_signature
    inputs = zip(signature.input_specs, program.graph.find_nodes(op="placeholder"), strict=True)
    written = {spec.target for spec, node in inputs if storages & set(map(storage_of, tensors_of(node)))}
    return (written | {spec.target for spec in signature.output_specs}) & weights_of(program).keys()


def overlap(a: torch.Tensor, b: torch.Tensor) -> bool:
    def end(x: torch.Tensor) -> int:
        last = sum((n - 1) * step for n, step in zip(x.shape, x.stride(), strict=True))
        return int(x.data_ptr() + x.itemsize * (last + 1))

    if torch.strided not in (a.layout, b.layout) or storage_of(a) != storage_of(b) or 0 in (a.numel(), b.numel()):
        return False
    return bool(a.data_ptr() < end(b) and b.data_ptr() < end(a))


def state_names(entries: Mapping[str, Sequence[ExportedProgram]]) -> dict[str, dict[str, str]]:
    """For each entry point, the library's name for each weight."""
    weights = {
        entry: {name: weight for program in programs for name, weight in weights_of(program).items()}
        for entry, programs in entries.items()
    }
    written = {entry: set().union(*map(written_weights, programs)) for entry, programs in entries.items()}
    check_overlaps(weights, written)
    names: dict[Any, str] = {}
    taken: set[str] = set()
    # What is written becomes state, whose names users see, so it chooses first.
    choosers = [(entry, name) for entry in entries for name in weights[entry]]
    for entry, name in sorted(choosers, key=lambda chooser: chooser[1] not in written[chooser[0]]):
        if (identity := identity_of(weights[entry][name])) not in names:
            choices = (f"{entry}." * repeats + name for repeats in count())
            names[identity] = next(choice for choice in choices if choice not in taken)
            taken.add(names[identity])
    return {entry: {name: names[identity_of(weight)] for name, weight in weights[entry].items()} for entry in entries}


def check_overlaps(weights: Mapping[str, Mapping[str, torch.Tensor]], written: Mapping[str, set[str]]) -> None:
    for writer, reader in permutations(weights, 2):
        held = set(map(identity_of, weights[reader].values()))
        for name in sorted(written[writer]):
            if identity_of(weights[writer][name]) in held:
                continue
            for other, weight in weights[reader].items():
                if overlap(weights[writer][name], weight):
                    raise Error(
                        f"{writer} writes '{name}', which overlaps '{other}' of {reader}: entry points can share "
                        "only whole tensors. Give both the same one, and take the view inside forward"
                    )
