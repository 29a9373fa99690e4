"""Ray Serve and Triton, on loopback, serving the committed MLP."""

import contextlib
import json
import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import requests
import tritonclient.http as triton
from tritonclient.utils import InferenceServerException

import ingot

ROOT = Path(__file__).parents[2]
SAMPLES = ROOT / "samples/serving"
MLP = ROOT / "tests/data/pt2/torch-2.13/mlp"
CALLS = [
    [np.array(call[side][0]["data"], "f").reshape(call[side][0]["shape"]) for side in ("inputs", "outputs")]
    for call in json.loads(MLP.with_suffix(".json").read_text())["calls"]
]


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    path = tmp_path_factory.mktemp("library") / "mlp.so"
    ingot.compile(MLP.with_suffix(".pt2"), path)
    return path


@pytest.fixture
def port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


@pytest.fixture
def client():
    session = requests.Session()
    session.trust_env = False  # No proxy.
    session.headers["Connection"] = "close"  # Triton waits for open connections before it exits.
    return session


@contextlib.contextmanager
def serving(script, arguments, is_ready, environment=None):
    command = [sys.executable, SAMPLES / script, *map(str, arguments)]
    server = subprocess.Popen(command, env=os.environ | (environment or {}), start_new_session=True)
    try:
        deadline = time.monotonic() + 180
        while True:
            assert server.poll() is None and time.monotonic() < deadline, "the server did not start"
            with contextlib.suppress(requests.ConnectionError):
                if is_ready():
                    break
            time.sleep(0.3)
        yield
    finally:
        server.send_signal(signal.SIGINT)
        with contextlib.suppress(subprocess.TimeoutExpired):
            server.wait(30)
        with contextlib.suppress(ProcessLookupError):
            os.killpg(server.pid, signal.SIGKILL)


def check_concurrent_requests(ask, bad, message):
    """`ask` returns the output, or the message of a client error."""
    cases = [*CALLS, (bad, None)] * 12
    with ThreadPoolExecutor(8) as pool:
        answers = list(pool.map(ask, [x for x, _ in cases]))
    for answer, (_, expected) in zip(answers, cases, strict=True):
        if expected is None:
            assert message in answer
        else:
            np.testing.assert_allclose(answer, expected, atol=1e-5)


def test_ray_serve(library, port, client):
    url = f"http://127.0.0.1:{port}/"

    def ask(x):
        response = client.post(url, json={"x": x.tolist()})
        assert response.status_code in (200, 400), response.text
        (value,) = response.json().values()
        return value

    with tempfile.TemporaryDirectory() as scratch:  # Ray's socket paths must be short.
        environment = {"RAY_TMPDIR": scratch, "RAY_ADDRESS": ""}
        arguments = [library, "--port", port, "--replicas", min(2, len(os.sched_getaffinity(0)))]
        with serving("ray_serve.py", arguments, lambda: client.post(url, json={}).status_code == 400, environment):
            check_concurrent_requests(ask, np.zeros((2, 5)), "x.1 is 5 but must be 4")
            assert "must hold values of type float32" in ask(np.array([["1"] * 4]))


def test_triton(library, port, client, tmp_path):
    address = f"127.0.0.1:{port}"
    (output,) = (leaf["name"] for leaf in ingot.load(library).signature["entries"][0]["outputs"])

    def ask(x):
        tensor = triton.InferInput("x", list(x.shape), "FP32").set_data_from_numpy(x)
        with triton.InferenceServerClient(address) as connection:
            try:
                return connection.infer("mlp", [tensor]).as_numpy(output)
            except InferenceServerException as error:
                assert error.status() == "400"
                return error.message()

    is_ready = lambda: client.get(f"http://{address}/v2/models/mlp/ready").ok
    with serving("triton_serve.py", [library, tmp_path, "--port", port], is_ready):
        check_concurrent_requests(ask, np.zeros((2, 5), "f"), "[-1,4]")


def test_triton_passes_on_a_guards_message(port, client, tmp_path):
    address = f"127.0.0.1:{port}"
    ingot.compile(MLP.with_name("nonzero.pt2"), tmp_path / "nonzero.so")
    outputs = [leaf["name"] for leaf in ingot.load(tmp_path / "nonzero.so").signature["entries"][0]["outputs"]]

    def ask(rows):
        x = triton.InferInput("x", [rows, 2], "FP32").set_data_from_numpy(np.eye(rows, 2, dtype="f"))
        k = triton.InferInput("k", [1], "INT64").set_data_from_numpy(np.array([3]))
        with triton.InferenceServerClient(address) as connection:
            result = connection.infer("nonzero", [x, k])
        return [result.as_numpy(name).tolist() for name in outputs]

    is_ready = lambda: client.get(f"http://{address}/v2/models/nonzero/ready").ok
    with serving("triton_serve.py", [tmp_path / "nonzero.so", tmp_path / "models", "--port", port], is_ready):
        with pytest.raises(InferenceServerException, match=r"\[400\] .*x.0 is 33 but must be at most 32"):
            ask(33)
        assert ask(2) == [[[0], [3]], [2, 3, 4]]
