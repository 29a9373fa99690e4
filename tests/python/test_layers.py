"""What each folder of the compiler may include and name."""

import re
import subprocess
from collections import Counter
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


PORTABLE = "expr graph ops passes schedule codegen".split()
PARTICULARS = r"\b(cpu|gpu|cuda|cublas\w*|nvidia|sm \d+|warps?|x86\w*|avx\w*|neon|aten|pt2|(py)?torch\w*|onnx)\b"


@pytest.mark.parametrize("layer", PORTABLE)
def test_a_portable_layer_names_no_device_instruction_set_or_front_end(layer):
    lines = [
        f"{path.name}: {line}"
        for path in (ROOT / "compiler" / layer).rglob("*.*")
        for line in path.read_text().splitlines()
    ]
    assert lines
    assert [line for line in lines if re.search(PARTICULARS, line.replace("_", " "), re.IGNORECASE)] == []


def test_no_folder_has_more_than_25_files():
    files = subprocess.check_output(["git", "ls-files", ":!tests/data"], cwd=ROOT, text=True).splitlines()
    counts = Counter(Path(name).parent for name in files)
    assert counts
    assert {folder: count for folder, count in counts.items() if count > 25} == {}
