"""Libraries for arm64, compiled here. The acceptance suites compare them with eager, in qemu."""

import re
import subprocess
from pathlib import Path

import pytest

import ingot

ROOT = Path(__file__).parents[3]
MLP = ROOT / "tests/data/pt2/torch-2.13/mlp.pt2"


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    path = tmp_path_factory.mktemp("arm") / "mlp.so"
    subprocess.run([ROOT / "build/bin/ingot", "compile", MLP, "--cpu", "AArch64", "-o", path], env={}, check=True)
    return path


def test_it_needs_only_an_old_glibc(library):
    headers = subprocess.check_output(["readelf", "-h", "--dynamic", "--version-info", library], text=True)
    assert "AArch64" in headers and ingot.signature(library)["targets"] == ["arm64"]
    assert set(re.findall(r"NEEDED.*\[(.*?)\.so", headers)) <= {"libc", "libm", "libpthread", "libdl"}
    assert max(map(int, re.findall(r"GLIBC_2\.(\d+)", headers))) <= 28


@pytest.mark.parametrize("page_bytes", [4096, 65536])
def test_the_quickstarts_host_runs_it(library, tmp_path, page_bytes):
    flags = ["--target=aarch64-linux-gnu", "-fuse-ld=lld", "-std=c99", f"-I{ROOT}/runtime/include"]
    subprocess.run(["clang-19", *flags, ROOT / "samples/quickstart/host.c", "-o", tmp_path / "host"], check=True)
    qemu = ["qemu-aarch64", "-L", "/usr/aarch64-linux-gnu", "-cpu", "cortex-a72", "-p", str(page_bytes)]
    assert "a row of 3 is refused" in subprocess.check_output([*qemu, tmp_path / "host", library], text=True)


def test_this_machine_says_why_it_cannot_run_it(library):
    with pytest.raises(ingot.Error, match="it is for arm64"):
        ingot.load(library)
    assert subprocess.run(["ingot", "run", library], capture_output=True).returncode == 77
    assert subprocess.run(["ingot", "inspect", "--verify", library], capture_output=True).returncode == 0


def test_one_library_is_for_one_architecture(tmp_path):
    with pytest.raises(ingot.Error, match="both x86-64 and arm64"):
        ingot.compile(MLP, tmp_path / "both.so", cpu=["v3", "arm64"])
