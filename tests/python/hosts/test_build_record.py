"""What a library says of how it was built, and `inspect --verify`."""

import hashlib
import json
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import onnx
import pytest

import ingot

ROOT = Path(__file__).parents[3]
SAMPLES = ROOT / "tests/data/pt2/torch-2.13"
MLP = SAMPLES / "mlp.pt2"


def command(*words):
    return subprocess.run(["ingot", *words], capture_output=True, text=True, errors="replace", check=False)


def record_of(*words):
    return json.loads(command("inspect", "--json", *words).stdout)["build"]


def sha256_of(path):
    return hashlib.sha256(path.read_bytes()).hexdigest()


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    path = tmp_path_factory.mktemp("record") / "mlp.so"
    ingot.compile(MLP, path)
    return path


def test_it_names_the_compiler_and_the_source(library):
    build = ingot.load(library).signature["build"]
    assert command("--version").stdout.split() == ["ingot", build["compiler_version"]]
    assert f"Build ID: {build['compiler_id']}" in subprocess.getoutput(f"readelf -n {shutil.which('ingot')}")
    assert build["sources"] == [{"entry": "forward", "sha256": sha256_of(MLP), "data_sha256": []}]


def test_the_recorded_options_make_the_same_library(tmp_path):
    options = ["--cpu", "V3", "--no-fuse", "--no-reuse", "--weights", "external", "--cost", "recomputed_work=3"]
    assert command("compile", MLP, *options, "-o", tmp_path / "a.so").returncode == 0
    assert command("compile", MLP, *record_of(tmp_path / "a.so")["options"], "-o", tmp_path / "b.so").returncode == 0
    assert (tmp_path / "a.so").read_bytes() == (tmp_path / "b.so").read_bytes()


def test_the_id_follows_the_source_the_options_and_the_metadata(library):
    ways = [[MLP], [SAMPLES / "cond.pt2"], [MLP, "--no-fuse"], [MLP, "--metadata", "a=b"]]
    ids = [record_of(*way)["id"] for way in ways]
    assert len(set(ids)) == len(ways) and ids[0] == record_of(library)["id"]


def test_onnx_data_beside_the_model_counts_as_source(tmp_path):
    model = onnx.parser.parse_model(
        '<ir_version: 8, opset_import: ["": 17]> g (float[4] x) => (float[4] y) { y = Add(x, w) }'
    )
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.ones(4, "f"), "w"))
    onnx.save(model, tmp_path / "m.onnx", save_as_external_data=True, location="m.data", size_threshold=0)
    assert record_of(tmp_path / "m.onnx")["sources"][0]["data_sha256"] == [sha256_of(tmp_path / "m.data")]


def test_metadata_stays_as_it_was_typed(tmp_path):
    metadata = {"commit": "a=b, [c]", "empty": "", "名前": '"\\ %s {} ??/\n\x1b[2J', "-x": "--y"}
    ingot.compile(MLP, tmp_path / "m.so", metadata=metadata)
    assert ingot.load(tmp_path / "m.so").signature["build"]["metadata"] == metadata
    text = command("inspect", tmp_path / "m.so").stdout
    assert "a=b, [c]" in text and "\x1b" not in text


@pytest.mark.parametrize(
    ("pairs", "cause"),
    [(["a"], "KEY=VALUE"), (["=a"], "KEY=VALUE"), (["a=1", "a=2"], "repeats"), ([b"a=\xff"], "UTF-8")],
)
def test_bad_metadata_is_refused(pairs, cause):
    done = command("inspect", MLP, *(word for pair in pairs for word in ("--metadata", pair)))
    assert done.returncode == 2 and cause in done.stderr


def test_a_whole_library_verifies_even_when_stripped(library, tmp_path):
    subprocess.run(["strip", library, "-o", tmp_path / "stripped.so"], check=True)
    for path in (library, tmp_path / "stripped.so"):
        assert "match their checksums" in command("inspect", "--verify", path).stdout


@pytest.mark.parametrize(("section", "part"), [(".ingot.weights", "weights"), (".text", "code"), (".rodata", "code")])
@pytest.mark.parametrize("place", [0, 0.5, 0.98])
def test_one_wrong_bit_is_found(library, tmp_path, section, part, place):
    sections = subprocess.check_output(["readelf", "-SW", library], text=True)
    offset, size = (int(word, 16) for word in re.findall(rf" {section} +\w+ +\w+ (\w+) (\w+)", sections)[0])
    content = bytearray(library.read_bytes())
    content[offset + int(place * (size - 32))] ^= 1
    (tmp_path / "damaged.so").write_bytes(content)
    done = command("inspect", "--verify", "--json", tmp_path / "damaged.so")
    assert (done.returncode, done.stdout) == (1, "") and f"damaged {part}" in done.stderr


def test_what_has_no_checksums_does_not_pass():
    released = next((ROOT / "tests").rglob("*.so"))
    assert "older than checksums" in command("inspect", "--verify", released).stderr
    assert "compiled library" in command("inspect", "--verify", MLP).stderr
