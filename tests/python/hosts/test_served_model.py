"""The parts of samples/serving that need no server. tests/serving has the rest."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from torch.export import Dim

import ingot
from cuda_tools import cuda_library, skip_without_gpu
from exports import saved

SAMPLES = Path(__file__).parents[3] / "samples/serving"
sys.path.append(str(SAMPLES))

from json_tensors import format_outputs, parse_inputs  # noqa: E402
from served_model import ServedModel, load  # noqa: E402

TABLE = torch.arange(10.0)


class Counting(ServedModel):
    calls = 0

    def call(self, request):
        self.calls += 1
        return super().call(request)


def library_of(folder, function, example, sizes):
    ingot.compile(saved(folder, function, (example,), (sizes,)), folder / "model.so", cpu="x86-64-v3")
    return str(folder / "model.so")


def answers_of(model, *arrays):
    answers = model.answer([{"args_0": array} for array in arrays])
    return [str(answer) if isinstance(answer, ingot.Error) else next(iter(answer.values())) for answer in answers]


@pytest.fixture(scope="module")
def lookup(tmp_path_factory):
    sizes = {0: Dim("rows", min=4, max=20)}
    return library_of(tmp_path_factory.mktemp("lookup"), lambda ids: TABLE[ids] * 2, torch.arange(5), sizes)


def test_requests_are_joined_once_their_shapes_have_passed_alone(lookup):
    model, requests = Counting(load(lookup)), [np.arange(4), np.arange(5), np.arange(4) + 3]
    for calls in (3, 4):
        for answer, request in zip(answers_of(model, *requests), requests, strict=True):
            np.testing.assert_array_equal(answer, request * 2)
        assert model.calls == calls


def test_each_request_meets_the_guards_and_checks_alone(lookup):
    model, good = ServedModel(load(lookup)), np.arange(8)
    for _ in range(2):
        few, bad, other_type, *rest = answers_of(model, good[:2], good + 5, good.astype("int32"), good, good, good)
        assert "must be at least 4" in few and "out of bounds" in bad and "int32" in other_type
        np.testing.assert_array_equal(rest, [good * 2] * 3)  # Together these have too many rows.


def test_rows_that_mix_are_not_joined(tmp_path):
    attend = lambda x: (x @ x.T).softmax(-1) @ x
    model = ServedModel(load(library_of(tmp_path, attend, torch.randn(3, 4), {0: Dim.DYNAMIC})))
    requests = torch.randn(4, 3, 4)
    for answer, request in zip(answers_of(model, *requests.numpy()), requests, strict=True):
        np.testing.assert_allclose(answer, attend(request), atol=1e-5)


def test_a_library_without_the_verdict_is_not_joined(lookup, tmp_path):
    older = Path(lookup).read_bytes().replace(b'"independent_rows"', b'"independent_ROWS"')
    (tmp_path / "older.so").write_bytes(older)
    model = Counting(load(tmp_path / "older.so"))
    answers_of(model, *[np.arange(4)] * 3)
    assert model.calls == 3


def test_a_small_request_cannot_take_much_memory(tmp_path):
    model = ServedModel(load(library_of(tmp_path, lambda x: torch.outer(x, x), torch.randn(3), {0: Dim.DYNAMIC})))
    large, small = answers_of(model, np.ones(20_000, "f"), np.ones(2, "f"))
    assert "limit" in large and small.shape == (2, 2)


def test_bfloat16_travels_as_json(tmp_path):
    model = ServedModel(load(library_of(tmp_path, torch.neg, torch.ones(2, dtype=torch.bfloat16), None)))
    outputs = model.call(parse_inputs(b'{"args_0": [0.1, 3]}', model.entry["inputs"]))
    assert list(json.loads(format_outputs(outputs)).values()) == [[-0.10009765625, -3]]


def test_a_gpu_library_takes_and_gives_arrays(tmp_path):
    module = torch.nn.Softmax(1)
    example = (torch.ones(2, 3, dtype=torch.bfloat16),)
    cuda_library(torch.export.export(module, example, dynamic_shapes=({0: Dim.DYNAMIC},)), tmp_path)
    skip_without_gpu()
    model = ServedModel(load(tmp_path / "model.so"))
    request = parse_inputs(b'{"input": [[0, 0, -200], [5, -200, -200]]}', model.entry["inputs"])
    for answer in model.answer([request]) + model.answer([request] * 3):
        assert list(json.loads(format_outputs(answer)).values()) == [[[0.5, 0.5, 0], [1, 0, 0]]]


@pytest.mark.parametrize("text", ["[0.5]", "[300]", '["1"]', "[null]", "[[1], 2]", "[" * 100_000], ids=range(6))
def test_json_that_is_not_the_tensor_is_refused(text):
    with pytest.raises(ValueError):
        parse_inputs(b'{"x": %s}' % text.encode(), [{"name": "x", "kind": "tensor", "dtype": "int8"}])


def test_edits_to_tritons_configuration_are_never_lost(lookup, tmp_path):
    def write(*options):
        command = [sys.executable, SAMPLES / "triton_serve.py", lookup, tmp_path, "--write-only", *options]
        return subprocess.run(command, capture_output=True, text=True)

    path = tmp_path / "model/config.pbtxt"
    assert write("--batch-size=8").returncode == 0 and "max_batch_size: 8" in path.read_text()
    assert write().returncode == 0 and "max_batch_size: 20" in path.read_text()
    edited = path.read_text().replace("count: 1", "count: 3")
    path.write_text(edited)
    assert write().returncode == 0 and path.read_text() == edited
    assert "was edited" in write("--batch-size=8").stderr and path.read_text() == edited
