"""What the tests of CUDA libraries share."""

import shutil
import subprocess

import pytest
import torch

has_gpu = torch.cuda.is_available()
NOT_RUN = "compiled, but not run: there is no GPU"
needs_gpu = pytest.mark.skipif(not has_gpu, reason=NOT_RUN)


def skip_without_gpu():
    if not has_gpu:
        pytest.skip(NOT_RUN)


def compile_for_cuda(source, path, *flags, **options):
    """Skips only if the build found no headers of CUDA. With them, a missing NVRTC is a failure."""
    command = [shutil.which("ingot"), "compile", source, "-o", path, "--device", "cuda", *flags]
    done = subprocess.run(command, capture_output=True, text=True, check=False, **options)
    if "without CUDA" in done.stderr:
        pytest.skip("neither compiled nor run: ingot was built without CUDA's headers")
    return done


def cuda_library(program, folder, architecture=None, flags=()):
    """For one architecture, which compiles sooner: by default that of this GPU."""
    architecture = architecture or "{}{}".format(*torch.cuda.get_device_capability() if has_gpu else (9, 0))
    torch.export.save(program, folder / "model.pt2")
    done = compile_for_cuda(folder / "model.pt2", folder / "model.so", "--cuda-arch", architecture, *flags)
    assert done.returncode == 0, done.stderr
    return folder / "model.so"
