"""The C hosts of tests/abi, against compiled libraries and against the runtime built with sanitizers."""

import os
import re
import shutil
import struct
import subprocess
from pathlib import Path

import pytest
import torch
from torch import nn

import ingot

ROOT = Path(__file__).parents[3]
HOSTS = ROOT / "tests/abi"


def run(*command, **environment):
    done = subprocess.run(command, capture_output=True, text=True, env=os.environ | environment, timeout=120)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout


def build_host(name, folder, *flags):
    strict = "-std=c99", "-pedantic", "-Wall", "-Wextra", "-Werror", f"-I{ROOT}/runtime/include"
    run(
        "clang-19",
        *strict,
        "-O1",
        *flags,
        HOSTS / f"{name}.c",
        HOSTS / "layout.c",
        "-pthread",
        "-lm",
        "-o",
        folder / name,
    )
    return folder / name


@pytest.fixture(scope="module")
def contract(tmp_path_factory):
    return build_host("contract", tmp_path_factory.mktemp("contract"))


@pytest.mark.parametrize("case", re.findall(r"^  RUN\((\w+)\);", (HOSTS / "contract.c").read_text(), re.MULTILINE))
def test_contract(contract, library, case):
    run(contract, library, case)


def networks():
    """Each maps rows of 64 floats to rows of 64, as stress.c expects. The first is wide enough to run in bands."""
    image = nn.Unflatten(1, (4, 4, 4)), nn.Conv2d(4, 32, 3, padding=1), nn.BatchNorm2d(32), nn.ReLU()
    tokens = nn.Unflatten(1, (4, 16)), nn.TransformerEncoderLayer(16, 2, 32, batch_first=True)
    return {
        "perceptron": nn.Sequential(nn.Linear(64, 1024), nn.GELU(), nn.Linear(1024, 64), nn.LayerNorm(64)),
        "convolutional": nn.Sequential(*image, nn.Conv2d(32, 16, 1), nn.MaxPool2d(2), nn.Flatten()),
        "transformer": nn.Sequential(*tokens, nn.Flatten()),
    }


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    """A folder for each network, with its library, its generated source and some of eager's results."""
    folders, x = [], torch.randn(7, 64)
    for name, network in networks().items():
        folder = tmp_path_factory.mktemp(name)
        program = torch.export.export(network.eval(), (x,), dynamic_shapes=({0: torch.export.Dim.DYNAMIC},))
        ingot.compile(program, folder / "model.so", cpu="v3", emit_source=folder)
        (folder / "rows").write_bytes(torch.cat([x, network(x).detach()]).numpy().tobytes())
        folders.append(folder)
    return folders


def twenty_libraries(models, name, folder):
    """Copies, since the same file would be loaded once."""
    for index in range(20):
        shutil.copy(models[index % len(models)] / "rows", folder / f"{index}.so.rows")
        yield shutil.copy(models[index % len(models)] / name, folder / f"{index}.so")


def test_a_busy_host_gets_right_results_and_does_not_grow(models, tmp_path):
    added_kilobytes = int(run(build_host("stress", tmp_path), "1000", *twenty_libraries(models, "model.so", tmp_path)))
    assert added_kilobytes < 1000  # Less than one for each load.


def link_again(model, name, compiler, runtime):
    """Builds the generated source with `compiler`, and gives it `runtime` and the weights of model.so."""
    library, weights, location = model / name, model / "weights", model / "location"
    run("objcopy", "-O", "binary", "--only-section=.ingot.weights", model / "model.so", weights)
    (model / "weights.s").write_text(f'.section .rodata\n.balign 4096\nweights: .incbin "{weights}"\n')
    sources = *model.glob("*.cpp"), model / "weights.s", runtime, ROOT / "build/libingot_kernels_v3.a"
    run(*compiler, "-march=x86-64-v3", "-DINGOT_LEVEL=v3", "-shared", "-fuse-ld=lld", *sources, "-o", library)
    address = {name: int(value, 16) for value, name in re.findall(r"(\w+) \w (\w*weights)\n", run("nm", library))}
    location.write_bytes(struct.pack("qqq", address["weights"] - address["ingot_weights"], weights.stat().st_size, 0))
    run("objcopy", f"--update-section=.ingot.weights_location={location}", library)


@pytest.mark.parametrize("sanitizer", ["thread", "address,undefined"])
def test_sanitizers_find_nothing_in_a_busy_host(models, tmp_path, sanitizer):
    """The runtime and the generated code are instrumented. The prebuilt products and convolutions are not."""
    flags = f"-fsanitize={sanitizer}", "-fno-sanitize-recover=all"
    language = "-std=c++20", "-w", "-fwrapv", "-fno-strict-aliasing", "-fno-exceptions", "-fno-rtti"
    compiler = "clang++-19", *language, "-O1", "-fPIC", "-fvisibility=hidden", f"-I{ROOT}", *flags
    sources = [
        path for part in (".", "threads", "machine/x86") for path in sorted((ROOT / "runtime" / part).glob("*.cpp"))
    ]
    (tmp_path / "runtime.cpp").write_text("".join(f'#include "{path}"\n' for path in sources))
    run(*compiler, "-O0", "-c", tmp_path / "runtime.cpp", "-o", tmp_path / "runtime.o")
    for model in models:
        link_again(model, "sanitized.so", compiler, tmp_path / "runtime.o")
    libraries = twenty_libraries(models, "sanitized.so", tmp_path)
    run(build_host("stress", tmp_path, *flags), "1000", *libraries, TSAN_OPTIONS="die_after_fork=0")
