"""What a CUDA library asks of NVIDIA's libraries, and where it finds them. A mock stands in for the GPU."""

import os
import re
import subprocess
from pathlib import Path

import pytest
import torch
from safetensors.torch import save_file
from torch.export import export

from cuda_tools import compile_for_cuda, cuda_library
from programs import Function
from test_c_abi import HOSTS, ROOT, build_host, run
from test_host_supplied import ROWS

SITE = "lib/python3.12/site-packages"


class Squares(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("calls", torch.zeros(4))

    def forward(self, x):
        self.calls += 1
        x = x.double().sin()
        return (x @ x).cumsum(2).float()


@pytest.fixture(scope="module")
def libraries(tmp_path_factory):
    modules = {"scans": Function(lambda x: x.cumsum(2).sin().cumsum(2)), "products": Squares()}
    example = (torch.ones(3, 64, 64),)
    return {
        name: cuda_library(export(module, example, dynamic_shapes=ROWS), tmp_path_factory.mktemp(name), "90")
        for name, module in modules.items()
    }


def symbols_in(library, prefix):
    return sorted({name.decode() for name in re.findall(rb"(?<=\0)%s[A-Z]\w+(?=\0)" % prefix, library.read_bytes())})


@pytest.fixture(scope="module")
def mock(libraries, tmp_path_factory):
    """A folder with the host, the driver of CUDA 12.4, and cuBLASLt 12 where pip puts it."""
    folder = tmp_path_factory.mktemp("mock")
    headers = re.search(r"INGOT_CUDA_INCLUDE:PATH=(.*)", (ROOT / "build/CMakeCache.txt").read_text())[1]
    names = [name for prefix in (b"cu", b"cublasLt") for name in symbols_in(libraries["products"], prefix)]
    (folder / "rest.c").write_text("".join(f"__attribute__((weak)) int {name}() {{ return 0; }}\n" for name in names))
    driver, blas = folder / "libcuda.so.1", folder / SITE / "nvidia/cublas/lib/libcublasLt.so.12"
    link = "clang-19", "-shared", "-fPIC", "-isystem", headers, f"-I{ROOT}/runtime/include"
    run(*link, HOSTS / "mock_cuda.c", folder / "rest.c", "-Wl,-soname,libcuda.so.1", "-o", driver)
    blas.parent.mkdir(parents=True)
    run(*link, driver, "-o", blas)
    (folder / "bin").mkdir()
    build_host("cuda_host", folder, "-isystem", headers, driver, f"-Wl,-rpath,{folder}")
    return folder


@pytest.mark.parametrize(
    ("library", "case"),
    [
        ("scans", "new_shapes_replay_on_changing_streams"),
        ("scans", "per_thread_streams_are_told_apart"),
        ("scans", "captured_memory_lasts_as_long_as_the_graph"),
        ("scans", "workspace_is_given_back"),
        ("products", "new_shapes_replay_on_changing_streams"),
        ("products", "a_state_orders_two_contexts"),
        ("products", "a_large_batch_is_multiplied_in_parts"),
    ],
)
def test_a_host_breaks_no_rule_of_cuda(libraries, mock, library, case):
    assert run(mock / "cuda_host", libraries[library], case, PYTHONPATH=str(mock / SITE)) == "passed\n"


class Supplied(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.gain = torch.nn.Parameter(torch.ones(64))

    def forward(self, x):
        return torch.ops.sample.stretch(x * self.gain.exp(), 1, 0.5, False).sin()


def test_what_the_host_supplies_breaks_no_rule_of_cuda(mock, tmp_path):
    program = export(Supplied(), (torch.ones(3, 64, 64),), dynamic_shapes=ROWS)
    library = cuda_library(program, tmp_path, "90", ["--weights=external", "--custom-op=sample::stretch"])
    save_file(Supplied().state_dict(), tmp_path / "weights")
    command = mock / "cuda_host", library, "an_operator_joins_the_calls_stream"
    assert run(*command, WEIGHTS=str(tmp_path / "weights")) == "passed\n"
    save_file({}, tmp_path / "weights")
    assert run(*command, WEIGHTS=str(tmp_path / "weights")) == "the weights lack gain\n"


def test_cublaslt_is_opened_with_the_model_and_only_if_it_has_products(libraries, mock):
    def outcome(library, **environment):
        command = mock / "cuda_host", libraries[library], "per_thread_streams_are_told_apart"
        return subprocess.run(command, env=environment, capture_output=True, text=True, check=True).stdout

    assert outcome("scans") == "passed\n"
    assert outcome("products", PATH=str(mock / "bin")) == "passed\n"
    assert outcome("products", CUDA_HOME=str(mock / SITE / "nvidia/cublas")) == "passed\n"
    if "libcublasLt.so.12" in run("/sbin/ldconfig", "-p") or Path("/usr/local/cuda/lib64/libcublasLt.so.12").exists():
        pytest.skip("its absence was not tried: cuBLASLt 12 is installed")
    assert "needs libcublasLt.so.12, which cannot be opened; install" in outcome("products")


def test_an_older_driver_is_told_which_is_needed(libraries, mock, tmp_path):
    (tmp_path / "libcuda.so.1").write_bytes((mock / "libcuda.so.1").read_bytes().replace(b"cuGreenCtx", b"cuOlderCtx"))
    message = run(mock / "cuda_host", libraries["scans"], "none", LD_LIBRARY_PATH=str(tmp_path))
    assert re.search(r"too old, as it lacks cuGreenCtx.*driver 550 \(CUDA 12.4\)", message)


def test_nvrtc_is_found_in_a_wheels_folder(libraries, tmp_path):
    """The wheel's library lacks every function, which shows that it was the one opened."""
    (tmp_path / "lib").mkdir()
    run("clang-19", "-shared", "-xc", "/dev/null", "-o", tmp_path / "lib/libnvrtc.so.13")
    program, environment = libraries["scans"].with_suffix(".pt2"), os.environ | {"CUDA_HOME": str(tmp_path)}
    assert "NVRTC lacks nvrtcVersion" in compile_for_cuda(program, tmp_path / "model.so", env=environment).stderr
