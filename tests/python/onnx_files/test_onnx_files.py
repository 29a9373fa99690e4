"""An ONNX file's interface, its external data, and what is refused."""

import json
import subprocess

import numpy as np
import onnx
import pytest
import torch

import ingot
from onnx_cases import CASES, Case, floats

WEIGHT = floats(300, 4)
PRODUCT = Case("(float[n, 300] x) => (float[n, 4] y) { y = MatMul (x, w) }", [], {"w": WEIGHT})


def saved(model, folder):
    (path := folder / "model.onnx").write_bytes(model.SerializeToString())
    return path


def loaded(path):
    ingot.compile(path, library := path.with_name("model.so"))
    return ingot.load(library)


def command(*words):
    return subprocess.run(["ingot", *words], capture_output=True, text=True, check=True).stdout


def assert_multiplies(model):
    x = torch.randn(3, 300)
    torch.testing.assert_close(model(x), x @ torch.from_numpy(WEIGHT), rtol=0, atol=1e-4)


def with_data_at(location):
    model = PRODUCT.model()
    onnx.external_data_helper.set_external_data(model.graph.initializer[0], "data", offset=3)
    model.graph.initializer[0].external_data[0].value = location
    model.graph.initializer[0].ClearField("raw_data")
    return model


def test_dimensions_of_one_name_are_equal_and_unnamed_ones_are_free(tmp_path):
    model = Case("(float[n, a] x, float[n, b] z) => (float[n, ?] y) { y = Concat <axis = 1> (x, z) }", []).model()
    for each in model.graph.input:
        each.type.tensor_type.shape.dim[1].dim_param = "?"
    join = loaded(saved(model, tmp_path))
    assert join(torch.ones(2, 1), z=torch.zeros(2, 2)).tolist() == [[1, 0, 0]] * 2
    with pytest.raises(ingot.Error, match=r"z\.0 is 3 but must equal n, which is 2"):
        join(torch.ones(2, 1), torch.ones(3, 1))


def test_arithmetic_on_shapes_leaves_no_kernel(tmp_path):
    model = CASES["shape arithmetic"].model()
    del model.graph.output[1]
    (entry,) = json.loads(command("inspect", "--json", saved(model, tmp_path)))["entries"]
    assert len(entry["steps"]) == 1
    assert None not in entry["outputs"][0]["shape"]


def test_the_commands_take_onnx_files(tmp_path):
    path = saved(PRODUCT.model(), tmp_path)
    np.savez(inputs := tmp_path / "in.npz", x=np.eye(300, dtype="f4"))
    command("run", path, "--input", inputs, "--output", tmp_path / "y.npy", "--dump", tmp_path / "all.npz")
    assert (np.load(tmp_path / "y.npy") == WEIGHT).all()
    assert (np.load(tmp_path / "all.npz")["00000//y"] == WEIGHT).all()
    assert "float32[5, 300]" in command("bench", path, "--dim", "n=5", "--runs", "1")
    assert "com.microsoft.MatMulNBits" in command("ops", "--onnx").split()


def test_onnx_and_exported_programs_share_a_library(tmp_path):
    relu = torch.export.export(torch.nn.ReLU(), (torch.ones(2),))
    ingot.compile({"forward": saved(PRODUCT.model(), tmp_path), "relu": relu}, tmp_path / "both.so")
    assert_multiplies(ingot.load(tmp_path / "both.so"))


def test_external_data_is_read_at_any_offset(tmp_path):
    (tmp_path / "parts").mkdir()
    (tmp_path / "parts/w").write_bytes(b"abc" + WEIGHT.tobytes())
    assert_multiplies(loaded(saved(with_data_at("parts/w"), tmp_path)))


def test_external_data_is_found_in_a_download_cache(tmp_path):
    (blobs := tmp_path / "blobs").mkdir()
    (snapshot := tmp_path / "snapshot").mkdir()
    (blobs / "1f").write_bytes(b"abc" + WEIGHT.tobytes())
    (snapshot / "w").symlink_to(blobs / "1f")
    (snapshot / "model.onnx").symlink_to(saved(with_data_at("w"), blobs))
    assert_multiplies(loaded(snapshot / "model.onnx"))


@pytest.mark.parametrize(
    ("location", "cause"),
    [
        ("../other", "outside the model's folder"),
        ("{}/other", "outside the model's folder"),
        ("link", "outside the model's folder"),
        ("missing", "'missing', is not a file"),
        ("short", "past the end of 'short'"),
    ],
)
def test_external_data_must_be_whole_and_beside_the_model(tmp_path, location, cause):
    (tmp_path / "other").write_bytes(b"abc" + WEIGHT.tobytes())
    (folder := tmp_path / "model").mkdir()
    (folder / "link").symlink_to(tmp_path / "other")
    (folder / "short").write_bytes(b"abcd")
    with pytest.raises(ingot.Error, match=cause):
        loaded(saved(with_data_at(location.format(tmp_path)), folder))


@pytest.mark.parametrize(
    ("nodes", "opset", "cause"),
    [
        ("[one] a = Odd (x)  [two] b = Odd (a)  y = local.Own (b)", 21, "Odd, at the nodes 'one', 'two'\n.*local.Own"),
        ("y = Relu <leak = 0.5> (x)", 21, "Relu node for 'y': the attribute 'leak' is not supported"),
        ("y = Relu (x, x)", 21, "input 1 is not supported"),
        ("y = Relu (z)", 21, "nothing before it defines 'z'"),
        ("y = Shape (x)", 21, "declared as float32, but holds int64"),
        ("y = Relu (x)", 99, "opset 99"),
    ],
)
def test_a_refusal_names_its_cause(tmp_path, nodes, opset, cause):
    with pytest.raises(ingot.Error, match=cause):
        loaded(saved(Case(f"(float[2, 2] x) => (float[2, 2] y) {{ {nodes} }}", [], opset=opset).model(), tmp_path))


def test_a_function_that_calls_itself_is_refused(tmp_path):
    function = '<domain: "local", opset_import: ["local": 1]> again (x) => (y) { y = local.again (x) }'
    with pytest.raises(ingot.Error, match="nested over 16 deep"):
        loaded(saved(Case("(float x) => (float y) { y = local.again (x) }", [], functions=function).model(), tmp_path))


def test_a_file_that_is_cut_short_is_refused(tmp_path):
    path = saved(PRODUCT.model(), tmp_path)
    path.write_bytes(path.read_bytes()[:1000])
    with pytest.raises(ingot.Error, match="damaged or cut short"):
        loaded(path)


def test_names_stay_text(tmp_path):
    model, name = PRODUCT.model(), '*/ "{}" \\\n#error'
    model.graph.node[0].name = model.graph.node[0].output[0] = model.graph.output[0].name = name
    model.graph.input[0].name = model.graph.node[0].input[0] = name + "x"
    model.graph.input[0].type.tensor_type.shape.dim[0].dim_param = name
    assert_multiplies(loaded(saved(model, tmp_path)))
