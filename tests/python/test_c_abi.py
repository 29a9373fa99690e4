"""The C hosts of tests/abi, against compiled libraries and against the runtime built with sanitizers."""

import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

import ingot
import programs

ROOT = Path(__file__).parents[2]
HOSTS = ROOT / "tests/abi"


def run(*command, **environment):
    done = subprocess.run(command, capture_output=True, text=True, env=os.environ | environment, timeout=120)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout


def build_host(name, folder, *flags):
    strict = "-std=c99", "-pedantic", "-Wall", "-Wextra", "-Werror", f"-I{ROOT}/runtime/include"
    run("clang-19", *strict, "-O1", *flags, HOSTS / f"{name}.c", HOSTS / "layout.c", "-pthread", "-o", folder / name)
    return folder / name


@pytest.fixture(scope="module")
def contract(tmp_path_factory):
    return build_host("contract", tmp_path_factory.mktemp("contract"))


@pytest.mark.parametrize("case", re.findall(r"^  RUN\((\w+)\);", (HOSTS / "contract.c").read_text(), re.MULTILINE))
def test_contract(contract, library, case):
    run(contract, library, case)


def twenty_libraries(folder):
    """Copies, since the same file would be loaded once."""
    return [shutil.copy(folder / f"times{2 + index % 2}.so", folder / f"{index}.so") for index in range(20)]


def test_a_busy_host_gets_right_results_and_does_not_grow(tmp_path):
    for factor in (2, 3):
        ingot.compile(programs.scale(factor), tmp_path / f"times{factor}.so")
    added_kilobytes = int(run(build_host("stress", tmp_path), "1000", *twenty_libraries(tmp_path)))
    assert added_kilobytes < 1000  # Less than one for each load.


@pytest.mark.parametrize("sanitizer", ["thread", "address,undefined"])
def test_sanitizers_find_nothing_in_a_busy_host(tmp_path, sanitizer):
    flags = f"-fsanitize={sanitizer}", "-fno-sanitize-recover=all"
    compiler = "clang++-19", "-std=c++20", "-fPIC", "-fno-exceptions", "-fno-rtti", f"-I{ROOT}", *flags
    sources = sorted((ROOT / "runtime").glob("*.cpp"))
    (tmp_path / "runtime.cpp").write_text("".join(f'#include "{path}"\n' for path in sources))
    run(*compiler, "-c", tmp_path / "runtime.cpp", "-o", tmp_path / "runtime.o")
    for factor in (2, 3):
        parts = HOSTS / "scale_program.cpp", tmp_path / "runtime.o"
        run(*compiler, "-shared", f"-DSCALE={factor}", *parts, "-o", tmp_path / f"times{factor}.so")
    # Neither sanitizer's own runtime is safe in the child of a threaded process.
    run(build_host("stress", tmp_path, *flags), "1000", *twenty_libraries(tmp_path), STRESS_WITHOUT_FORK="1")
