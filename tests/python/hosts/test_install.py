"""What users get: the tarball, the wheel, and libraries that depend on nothing of the builder's."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

ROOT = Path(__file__).parents[3]
SAMPLES = ROOT / "tests/data/pt2/torch-2.13"
INGOT = ROOT / "build/bin/ingot"


def run(*command, **options):
    done = subprocess.run([str(part) for part in command], capture_output=True, text=True, check=False, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture
def project(tmp_path):
    """A folder outside the checkout with two archives, and an input of mlp.pt2 with eager's output."""
    folder = tmp_path / "my project"
    shutil.copytree(ROOT / "tests/consumer", folder)
    for name in ("mlp.pt2", "cond.pt2"):
        shutil.copy(SAMPLES / name, folder)
    call = json.loads((SAMPLES / "mlp.json").read_text())["calls"][1]
    for name, (tensor,) in (("x", call["inputs"]), ("y", call["outputs"])):
        np.save(folder / name, np.array(tensor["data"], tensor["dtype"]).reshape(tensor["shape"]))
    return folder


def test_a_library_is_small_reproducible_and_needs_only_glibc(project):
    run(INGOT, "compile", "mlp.pt2", "-o", "a.so", cwd=project, env={})
    run(INGOT, "compile", project / "mlp.pt2", "-o", project / "b.so", cwd="/")
    assert (project / "a.so").read_bytes() == (project / "b.so").read_bytes()
    assert (project / "a.so").stat().st_size < 300_000
    assert run("nm", "-D", "--defined-only", "-j", project / "a.so").split() == ["ingot_api"]
    dynamic = run("readelf", "--dynamic", "--version-info", project / "a.so")
    assert set(re.findall(r"NEEDED.*\[(.*?)\.so", dynamic)) <= {"libc", "libm", "libpthread", "libdl"}
    assert max(map(int, re.findall(r"GLIBC_2\.(\d+)", dynamic))) <= 28


def test_a_stripped_library_keeps_its_weights(project):
    run(INGOT, "compile", "mlp.pt2", "-o", "mlp.so", cwd=project)
    run("strip", project / "mlp.so")
    run(INGOT, "run", "mlp.so", "--input", "x.npy", "--expect", "y.npy", "--atol", "1e-5", cwd=project)


def test_the_tarball_serves_a_cmake_project(project, tmp_path):
    run("cpack", "-B", tmp_path / "packed", cwd=ROOT / "build")
    shutil.unpack_archive(next((tmp_path / "packed").glob("*.tar.gz")), tmp_path / "moved here")
    (prefix,) = (tmp_path / "moved here").iterdir()
    build = project / "build"
    run(
        "cmake",
        "-S",
        project,
        "-B",
        build,
        "-G",
        "Ninja",
        f"-DCMAKE_PREFIX_PATH={prefix}",
        "-DCMAKE_CXX_COMPILER=clang++-19",
    )
    run("ninja", cwd=build)
    assert "0 tests failed out of 2" in run("ctest", cwd=build)

    (project / "cond.pt2").touch()
    assert re.findall(r"Compiling the model (\w+)", run("ninja", cwd=build)) == ["pair"]

    row = np.load(project / "x.npy").ravel()
    *failures, old, new = run("./host", "mlp.so", "models/pair.so", *row, cwd=build).splitlines()
    causes = ["must be 4", "not of the type", "missing.so", "no entry point 'third'"]
    assert [line for line, cause in zip(failures, causes, strict=True) if cause not in line] == []
    for line in (old, new):
        np.testing.assert_allclose(np.array(line.split(), "f"), np.load(project / "y.npy").ravel(), atol=1e-5)


def test_a_wheel_for_a_free_threaded_python_is_refused(tmp_path):
    found = "set(Python3_FOUND TRUE)\nset(Python3_SOABI cpython-314t-x86_64-linux-gnu)\n"
    (tmp_path / "FindPython3.cmake").write_text(found)
    command = ["cmake", "-DSKBUILD=2", f"-DCMAKE_MODULE_PATH={tmp_path}", "-P", ROOT / "cmake/python.cmake"]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode != 0 and "free-threaded" in done.stderr


@pytest.mark.skipif(not (ROOT / ".git").exists(), reason="not a git checkout")
def test_a_wheel_built_from_the_git_url_compiles_and_runs(project, tmp_path):
    pip = [sys.executable, "-m", "pip", "--no-cache-dir"]
    run(*pip, "wheel", "--no-deps", "--no-build-isolation", "-w", tmp_path, f"git+{ROOT.as_uri()}")
    (wheel,) = tmp_path.glob("ingot_compiler-*-cp311-abi3-*.whl")
    run(*pip, "install", "--no-deps", "--ignore-installed", "--prefix", tmp_path / "prefix", wheel)
    (package,) = (tmp_path / "prefix").glob("**/*-packages/ingot")
    script = """
import sys, ingot, numpy as np
ingot.compile("mlp.pt2", "mlp.so")
np.testing.assert_allclose(ingot.load("mlp.so")(np.load("x.npy")), np.load("y.npy"), atol=1e-5)
assert "torch" not in sys.modules
print(ingot.__file__)
"""
    printed = run(sys.executable, "-c", script, cwd=project, env={"PYTHONPATH": os.fspath(package.parent)})
    assert printed.startswith(str(package))
    (command,) = (tmp_path / "prefix").glob("**/bin/ingot")
    run(command, "run", "mlp.so", "--input", "x.npy", "--expect", "y.npy", "--atol", "1e-5", cwd=project)
