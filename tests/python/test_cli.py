"""The ingot command."""

import json
import os
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

ROOT = Path(__file__).parents[2]
SAMPLES = ROOT / "tests/data/pt2/torch-2.13"


def first_call(name):
    call = json.loads((SAMPLES / f"{name}.json").read_text())["calls"][0]
    return [[np.array(t["data"], t["dtype"]).reshape(t["shape"]) for t in call[side]] for side in ("inputs", "outputs")]


(X,), (Y,) = first_call("mlp")


def run(folder, line, status=0, **environment):
    command = [ROOT / "build/bin/ingot", *line.split()]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, env=os.environ | environment)
    assert done.returncode == status, done.stderr
    return done


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    path = tmp_path_factory.mktemp("cli")
    for name in ("mlp", "nonzero"):
        shutil.copy(SAMPLES / f"{name}.pt2", path)
    arrays = {"x": X, "y": Y, "fortran": np.asfortranarray(X), "big": X.astype(">f4"), "wide": X.astype("d")}
    for name, array in (arrays | {"off": Y + np.eye(3, 4, 3, "f"), "text": np.array(["a"])}).items():
        np.save(path / name, array)
    save_file({"x": X}, path / "x.safetensors")
    save_file({"x": X, "z": X}, path / "extra.safetensors")
    for name in ("x.npy", "x.safetensors", "mlp.pt2"):
        (path / f"short-{name}").write_bytes((path / name).read_bytes()[:-30])
    assert run(path, "compile --device CPU --cpu V3,x86-64-V4 mlp.pt2 -o mlp.so").stdout == ""
    run(path, "compile mlp.pt2 find=nonzero.pt2 -o both.so")
    return path


@pytest.mark.parametrize(
    "arguments",
    [
        "mlp.pt2",
        "mlp.so --input mlp.pt2",
        "--input x.npy mlp.so",
        "mlp.so --input x=fortran.npy",
        "mlp.so --input big.npy --threads 1 --memory-limit 1MiB",
        "both.so --entry mlp --input x.safetensors",
    ],
)
def test_run_matches_eager(folder, arguments):
    assert "all match" in run(folder, f"run {arguments} --expect y.npy").stdout


def test_run_writes_what_other_tools_read(folder):
    (x, k), expected = first_call("nonzero")
    save_file({"k": k, "x": x}, folder / "in.safetensors")
    run(
        folder, "run both.so --entry find --input in.safetensors --output a.npy --output b.npy --output all.safetensors"
    )
    names = [leaf["name"] for leaf in json.loads(run(folder, "inspect both.so --json").stdout)["entries"][1]["outputs"]]
    together = load_file(folder / "all.safetensors")
    for file, name, wanted in zip(("a.npy", "b.npy"), names, expected, strict=True):
        np.testing.assert_allclose(np.load(folder / file), wanted, rtol=1e-5, strict=True)
        np.testing.assert_array_equal(together[name], np.load(folder / file), strict=True)


@pytest.mark.parametrize(
    ("line", "status", "message"),
    [
        ("", 2, "Usage"),
        ("compile mlp.pt2", 2, "--output is required"),
        ("compile mlp.pt2 -o a.so --cpu v2", 2, "--cpu"),
        ("run mlp.so --rtol -1", 2, "--rtol"),
        ("bench mlp.so --threads 0", 2, "--threads"),
        ("compile missing.pt2 -o a.so", 1, "missing.pt2"),
        ("compile mlp.pt2 -o mlp.pt2", 1, "also read"),
        ("compile a=mlp.pt2 a=nonzero.pt2 -o a.so", 1, "two entry points are called 'a'"),
        ("inspect /bin/sh", 1, "not made by `ingot compile`"),
        ("run both.so", 1, "--entry must be one of mlp, find"),
        ("run mlp.so --expect y.npy", 1, "no value for x"),
        ("run mlp.so --input wide.npy", 1, "input x is float64 but must be float32"),
        ("run mlp.so --input text.npy", 1, "dtype '<U1'"),
        ("run mlp.so --input short-x.npy", 1, "cut short"),
        ("run mlp.so --input short-x.safetensors", 1, "cut short"),
        ("run mlp.so --input mlp.so", 1, "is not a .safetensors, .npy, .npz or torch.save file"),
        ("run mlp.so --input extra.safetensors", 1, "no input called 'z': it has x"),
        ("run mlp.so --input x=x.npy --input x=x.npy", 1, "given twice"),
        ("run mlp.so --input x.npy --output x.npy", 1, "also read"),
        ("run both.so --entry find --input nonzero.pt2 --output c.npy --output ./c.npy", 1, "written twice"),
        ("run mlp.pt2 --output twice --dump twice", 1, "written twice"),
        ("run mlp.so --input x.npy --expect off.npy", 1, "differs in 1 of 12 elements; the worst, at [0, 3]"),
        ("run mlp.so --input x.npy --expect wide.npy", 1, "is float32[3, 4] but float64[3, 4] is expected"),
        ("run mlp.so --input x.npy --memory-limit 8", 1, "memory limit"),
        ("run both.so --entry find --input nonzero.pt2 --output a.npy", 1, "2 outputs"),
        ("run mlp.so --input x.npy --dump dump", 1, "--dump needs the .pt2 or .onnx file"),
        ("bench mlp.so --dim x.1=3", 1, "no dynamic dimension called 'x.1': it has x.0"),
        ("bench mlp.so --dim x.0=65", 1, "x.0 is 65 but must be at most 64"),
    ],
)
def test_failures(folder, line, status, message):
    assert message in run(folder, line, status).stderr


@pytest.mark.parametrize(
    ("line", "warning"),
    [
        ("run mlp.so --input x.npy --no-fuse", "--no-fuse has no effect on a library that is compiled already"),
        ("inspect mlp.so --device cuda", "--device has no effect on a library that is compiled already"),
        ("inspect mlp.pt2 --cuda-arch 90", "--cuda-arch has no effect without --device cuda"),
        ("inspect mlp.pt2 --no-fuse --cpu v3", None),
    ],
)
def test_an_option_without_effect_draws_a_warning(folder, line, warning):
    assert run(folder, line).stderr == (f"ingot: warning: {warning}\n" if warning else "")


def test_unsuitable_hardware_has_its_own_status(folder):
    assert "x86-64-v3" in run(folder, "run mlp.so --input x.npy", 77, INGOT_MAX_CPU_LEVEL="2").stderr


def test_a_failed_compile_leaves_the_old_library(folder):
    before = (folder / "mlp.so").read_bytes()
    run(folder, "compile short-mlp.pt2 -o mlp.so", 1)
    assert (folder / "mlp.so").read_bytes() == before


def test_inspect_says_the_same_of_an_archive_and_its_library(folder):
    text = run(folder, "inspect mlp.so").stdout
    assert "float32[x.0, 4]" in text and "to 64, exported at 3" in text
    assert text == run(folder, "inspect mlp.pt2").stdout


def test_bench(folder):
    report = json.loads(run(folder, "bench mlp.so --dim x.0=9 --runs 20 --profile --trace trace.json --json").stdout)
    latency = report["latency_us"]
    assert (report["runs"], report["inputs"]) == (20, [{"name": "x", "shape": [9, 4]}])
    assert 0 < latency["min"] <= latency["p50"] <= latency["p99"] <= latency["max"]
    events = json.loads((folder / "trace.json").read_text())["traceEvents"]
    assert [event["name"] for event in events] == [step["name"] for step in report["steps"]] != []
    table = run(folder, "bench mlp.so --seconds 0 --profile").stdout
    assert "GFLOP/s" in table and ".py:" in table


def test_a_dump_traces_a_mismatch_to_its_first_operator(folder, monkeypatch, capsys):
    run(folder, "run mlp.pt2 --dump dump")
    monkeypatch.setattr(sys, "argv", ["", str(folder / "mlp.pt2"), str(folder / "dump")])
    compare = runpy.run_path(ROOT / "samples/first_mismatch.py")["main"]
    compare()
    assert capsys.readouterr().out == "all 6 tensors agree with eager\n"
    tensors = load_file(folder / "dump")
    save_file({name: value + (name >= "00001") for name, value in tensors.items()}, folder / "dump")
    with pytest.raises(SystemExit, match="00001/norm/layer_norm"):
        compare()


def test_ops(folder):
    assert any("layer_norm" in line for line in run(folder, "ops").stdout.splitlines())
