"""Ray Serve and Triton, on loopback, serving the committed MLP."""

import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import grpc
import numpy as np
import pytest
import tritonclient.http as triton
from tritonclient.utils import InferenceServerException

import ingot
from servers import ROOT, SAMPLES, ports_beyond_loopback, serving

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
        arguments += ["--memory-limit-mib", 1]
        is_ready = lambda: client.post(url, json={}).status_code == 400
        with serving("ray_serve.py", arguments, is_ready, environment) as server:
            check_concurrent_requests(ask, np.zeros((2, 5)), "x.1 is 5 but must be 4")
            assert "must hold values of type float32" in ask(np.array([["1"] * 4]))
            assert client.post(url, data=" " * 70000).status_code == 413
            for _, replica_port in ports_beyond_loopback(server):
                with grpc.insecure_channel(f"127.0.0.1:{replica_port}", [("grpc.enable_http_proxy", 0)]) as channel:
                    with pytest.raises(grpc.RpcError) as refusal:
                        channel.unary_unary("/ray.serve.ASGIService/HandleRequest")(b"", timeout=30)
                    assert refusal.value.code() == grpc.StatusCode.UNAUTHENTICATED


def test_ray_serve_on_a_cluster(library, port, client):
    url, (x, expected) = f"http://127.0.0.1:{port}", CALLS[0]

    def ask(token):
        return client.post(f"{url}/mlp", json={"x": x.tolist()}, headers={"Authorization": f"Bearer {token}"})

    with tempfile.TemporaryDirectory() as scratch:
        cluster = {"RAY_TMPDIR": scratch, "RAY_ADDRESS": "", "RAY_AUTH_TOKEN": "a" * 64}
        is_ready = lambda: client.get(url).ok
        with serving(Path(__file__).with_name("cluster.py"), [port], is_ready, cluster) as server:
            address = client.get(url).text
            joining = os.environ | cluster | {"RAY_ADDRESS": address, "RAY_AUTH_MODE": "token", "HOME": scratch}
            joining |= {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
            command = [sys.executable, SAMPLES / "ray_serve.py", library, "--route", "/mlp", "--replicas", "1"]
            deploy = partial(subprocess.run, capture_output=True, text=True, timeout=180)
            assert "set SERVING_TOKEN" in deploy(command, env=joining).stderr
            joining["SERVING_TOKEN"] = "right"
            assert "leave out --host" in deploy([*command, "--host", "127.0.0.1"], env=joining).stderr
            others = set(ports_beyond_loopback(server))
            deployed = deploy(command, env=joining)
            assert deployed.returncode == 0, deployed.stderr
            assert client.get(url).text == address, "the cluster's own application is gone"
            assert ask("wrong").status_code == 401

            # The script has ended, so the replica that replaces this one must find the library without it.
            ((replica, _),) = set(ports_beyond_loopback(server)) - others
            os.kill(replica, signal.SIGKILL)
            deadline = time.monotonic() + 180
            while not (response := ask("right")).ok:
                assert time.monotonic() < deadline, response.text
                time.sleep(1)
            np.testing.assert_allclose(*response.json().values(), expected, atol=1e-5)


def test_ray_serve_needs_a_token_beyond_loopback(library):
    command = [sys.executable, SAMPLES / "ray_serve.py", library, "--host", "0.0.0.0"]
    done = subprocess.run(command, env=os.environ | {"SERVING_TOKEN": ""}, capture_output=True, text=True, timeout=60)
    assert done.returncode == 2 and "set SERVING_TOKEN" in done.stderr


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
    with serving("triton_serve.py", [library, tmp_path, "--port", port], is_ready) as server:
        check_concurrent_requests(ask, np.zeros((2, 5), "f"), "[-1,4]")
        assert ports_beyond_loopback(server) == []
        for path in ("systemsharedmemory/status", "models/mlp/stats", "trace/setting", "logging"):
            assert client.get(f"http://{address}/v2/{path}").status_code == 403
        assert client.post(f"http://{address}/v2/repository/index").status_code == 403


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


@pytest.fixture(scope="module")
def two_entries(tmp_path_factory):
    path = tmp_path_factory.mktemp("library") / "both.so"
    ingot.compile({"score": MLP.with_suffix(".pt2"), "find": MLP.with_name("nonzero.pt2")}, path)
    return path


def test_ray_serve_has_a_path_for_each_entry_point(two_entries, port, client):
    url, (x, expected) = f"http://127.0.0.1:{port}/both", CALLS[0]
    with tempfile.TemporaryDirectory() as scratch:
        arguments = [two_entries, "--port", port, "--replicas", 1, "--route", "/both"]
        is_ready = lambda: client.post(f"{url}/score", json={}).status_code == 400
        with serving("ray_serve.py", arguments, is_ready, {"RAY_TMPDIR": scratch, "RAY_ADDRESS": ""}):
            scored = client.post(f"{url}/score", json={"x": x.tolist()}).json()
            np.testing.assert_allclose(*scored.values(), expected, atol=1e-5)
            found = client.post(f"{url}/find", json={"x": [[1, 0], [0, 1]], "k": 3}).json()
            assert [*found.values()] == [[[0], [3]], [2, 3, 4]]
            assert "score, find" in client.post(url, json={}).json()["error"]


def test_triton_has_a_model_for_each_entry_point(two_entries, port, client, tmp_path):
    address, (x, expected) = f"127.0.0.1:{port}", CALLS[0]
    is_ready = lambda: client.get(f"http://{address}/v2/health/ready").ok
    with serving("triton_serve.py", [two_entries, tmp_path, "--port", port], is_ready):
        assert client.get(f"http://{address}/v2/models/both.find/ready").ok
        with triton.InferenceServerClient(address) as connection:
            result = connection.infer("both.score", [triton.InferInput("x", [*x.shape], "FP32").set_data_from_numpy(x)])
        (output,) = result.get_response()["outputs"]
        np.testing.assert_allclose(result.as_numpy(output["name"]), expected, atol=1e-5)
