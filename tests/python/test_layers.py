"""Each folder of the compiler includes only those before it, and only the toolchain includes LLVM."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
LAYERS = "support expr graph ops frontends passes schedule codegen toolchain targets driver".split()


def includes(folder):
    found = [
        (str(path.relative_to(ROOT)), name)
        for path in (ROOT / folder).rglob("*")
        if path.suffix in {".h", ".hpp", ".cpp", ".cuh"}
        for name in re.findall(r'^#include [<"](.+?)[>"]', path.read_text(), re.MULTILINE)
    ]
    assert found, f"{folder} has no sources"
    return found


def test_every_folder_has_a_place():
    assert {path.name for path in (ROOT / "compiler").iterdir()} == set(LAYERS)


@pytest.mark.parametrize("layer", LAYERS)
def test_a_layer_includes_only_earlier_ones(layer):
    forbidden = ["cmd/", "..", *(f"compiler/{later}/" for later in LAYERS[LAYERS.index(layer) + 1 :])]
    if layer != "toolchain":
        forbidden += ["llvm/", "clang/", "lld/"]
    assert [row for row in includes(f"compiler/{layer}") if row[1].startswith(tuple(forbidden))] == []


@pytest.mark.parametrize("folder", ["kernels", "runtime"])
def test_a_model_needs_nothing_of_the_compiler(folder):
    assert [row for row in includes(folder) if row[1].startswith("compiler/")] == []
