"""What the first release promises: later ones may add to it, and change none of it. tests/abi/layout.c pins the ABI's
layout, and test_cli.py the exit status of each kind of failure."""

import json
import re
import subprocess
from pathlib import Path

import pytest
import torch
from safetensors.torch import save_file

import ingot

ROOT = Path(__file__).parents[2]


def output_of(*command):
    return subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True, timeout=60).stdout


@torch.library.custom_op("frozen::twice", mutates_args=())
def twice(x: torch.Tensor) -> torch.Tensor:
    return 2 * x


twice.register_fake(lambda x: torch.empty_like(x))


class Accumulate(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.gain = torch.nn.Parameter(torch.tensor([3.0, 5.0]), requires_grad=False)
        self.register_buffer("total", torch.tensor([10.0, 20.0]))

    def forward(self, x):
        return self.total.add_(twice(x) * self.gain).clone()


@pytest.fixture(scope="module")
def accumulate(tmp_path_factory):
    folder = tmp_path_factory.mktemp("frozen")
    program = torch.export.export(Accumulate(), (torch.ones(2),))
    ingot.compile(program, folder / "model.so", weights="external", custom_ops=["frozen::twice"])
    return folder / "model.so"


def test_a_host_of_version_1_is_served(accumulate, tmp_path):
    save_file(Accumulate().state_dict(), tmp_path / "weights")
    output_of("clang-19", "-std=c99", ROOT / "tests/abi/version_1/host.c", "-o", tmp_path / "host")
    output_of(tmp_path / "host", accumulate, tmp_path / "weights")


def test_a_library_of_the_first_release_is_read_and_run(tmp_path):
    """Release 0.1.0 compiled it from Accumulate, as the fixture does, for x86-64-v3."""
    library, weights = ROOT / "tests/abi/version_1/accumulate.so", tmp_path / "weights"
    save_file(Accumulate().state_dict(), weights)
    model = ingot.load(library, weights=weights, operators={"frozen::twice": twice})
    eager, x = Accumulate(), torch.tensor([1.0, -4.0])
    for _ in range(2):
        torch.testing.assert_close(model(x), eager(x))
    assert "frozen::twice" in output_of("ingot", "inspect", library)


def known_part(actual, frozen):
    """`actual` without the keys that were added since. A type in `frozen` stands for any value of that type."""
    if isinstance(frozen, type) and type(actual) is frozen:
        return frozen
    if isinstance(actual, dict) and isinstance(frozen, dict):
        return {key: known_part(actual[key], frozen[key]) for key in frozen if key in actual}
    if isinstance(actual, list) and isinstance(frozen, list) and len(actual) == len(frozen):
        return [*map(known_part, actual, frozen)]
    return actual


def assert_keeps(actual, frozen):
    assert known_part(actual, frozen) == frozen


def leaf(name, dtype, shape, kind="tensor", mutated=False, **more):
    return {"name": name, "kind": kind, "dtype": dtype, "shape": shape, "mutated": mutated, **more}


def at(position):
    return {"kind": "leaf", "position": position}


def test_the_signature_of_a_library(accumulate):
    weight = lambda name: {"name": name, "tied_names": [], "dtype": "float32", "shape": [2]}
    frozen = {
        "format": 1,
        "device": "cpu",
        "targets": ["x86-64-v3", "x86-64-v4"],
        "weights_bytes": int,
        "external_weights": [weight("gain"), weight("total")],
        "custom_operators": ["frozen::twice"],
        "state": [{"name": "total", "dtype": "float32", "shape": [2]}],
        "entries": [{"name": "forward"}],
    }
    assert_keeps(json.loads(output_of("ingot", "inspect", "--json", accumulate)), frozen)


def test_the_signature_of_an_entry_point(library):
    entries = {entry["name"]: entry for entry in ingot.load(library).signature["entries"]}
    rows = lambda name: leaf(name, "float32", ["pair_0.0", 2], example_shape=[4, 2])
    extras = {"kind": "dict", "keys": ["flags", "half"], "children": [at(3), at(4)]}
    rest = [at(1), {"kind": "constant", "value": None}, {"kind": "tuple", "children": [at(2), at(3)]}]
    frozen = {
        "inputs": [
            rows("pair_0"),
            rows("pair_1"),
            leaf("count", "int64", [], "int", example_shape=[]),
            leaf("extras_flags", "bool", [3], example_shape=[3]),
            leaf("extras_half", "bfloat16", [2], example_shape=[2]),
        ],
        "outputs": [
            leaf("total", "float32", ["pair_0.0", 2]),
            leaf("output_1", "bool", [3]),
            leaf("output_2", "bfloat16", [2]),
            leaf("output_3", "int64", [], "int"),
        ],
        "argument_names": ["pair", "count", "extras", "mode"],
        "positional": {"kind": "tuple", "children": [{"kind": "tuple", "children": [at(0), at(1)]}, at(2)]},
        "keywords": {
            "kind": "dict",
            "keys": ["extras", "mode"],
            "children": [extras, {"kind": "constant", "value": "fast"}],
        },
        "results": {"kind": "dict", "keys": ["total", "rest"], "children": [at(0), {"kind": "list", "children": rest}]},
        "dimensions": [
            {"name": "pair_0.0", "min": 0, "max": 16, "example": 4},
            {"name": "count", "max": None, "example": 3},
        ],
        "kernel_count": int,
        "workspace": str,
    }
    assert_keeps(entries["nested"], frozen)
    assert_keeps(entries["nested"]["guards"][0], {"rule": str, "source": str})
    assert_keeps(entries["nested"]["steps"][0], {"name": str, "source": str})
    assert_keeps(entries["ramp"]["outputs"], [leaf("output_0", "float32", [None])])
    assert [each["mutated"] for each in entries["bump"]["inputs"]] == [True, False]


COMPILING = "--device --cuda-arch --tf32 --emit-source --no-fuse --no-reuse -v --verbose"
KEEPING = "--weights --custom-op --cpu"
CALLING = "--input --weights-file --entry --threads --memory-limit"
FLAGS = {
    "": "-h --help --version",
    "compile": f"{COMPILING} {KEEPING} -o --output",
    "inspect": f"{COMPILING} {KEEPING} --json",
    "run": f"{COMPILING} {CALLING} --output --expect --dump --rtol --atol",
    "bench": f"{COMPILING} {CALLING} --dim --seconds --runs --profile --trace --json",
    "ops": "--help",
}


@pytest.mark.parametrize("command", FLAGS)
def test_the_flags_stay_and_are_documented(command):
    offered = set(re.findall(r"(?<![\w-])--?[a-z][a-z0-9-]*", output_of("ingot", *command.split(), "--help")))
    assert set(FLAGS[command].split()) <= offered
    manual = (ROOT / "docs/cli.md").read_text()
    assert [flag for flag in offered - {"-h"} if not re.search(rf"{flag}(?![\w-])", manual)] == []


def test_the_json_of_a_benchmark(library):
    report = json.loads(output_of("ingot", "bench", library, "--runs=2", "--threads=1", "--profile", "--json"))
    rates = dict.fromkeys(["us_per_call", "gflops_per_second", "gigabytes_per_second"], float)
    frozen = {
        "entry": "forward",
        "target": str,
        "threads": 1,
        "runs": 2,
        "inputs": [{"name": "x", "shape": [4]}],
        "latency_us": dict.fromkeys(["min", "p50", "p90", "p99", "max", "mean", "first"], float),
        "steps": [{"name": str, "source": str, "runs_per_call": 1, **rates}],
    }
    assert_keeps(report, frozen)
