"""What check.sh runs in its clean root, with the wheel installed and its environment not activated."""

import json
import platform
import shutil
import sys
from pathlib import Path

import numpy as np

import ingot


def main() -> None:
    assert platform.libc_ver() == ("glibc", "2.28")
    assert not any(shutil.which(program) for program in ("cc", "ld", "clang"))

    ingot.compile("mlp.pt2", "mlp.so")
    for call in json.loads(Path("mlp.json").read_text())["calls"]:
        x, y = (np.array(each["data"], "f").reshape(each["shape"]) for each in call["inputs"] + call["outputs"])
        np.testing.assert_allclose(ingot.load("mlp.so")(x), y, atol=1e-5)

    ingot.compile("affine.onnx", "affine.so")
    x = np.arange(-4, 4, dtype="f").reshape(4, 2)
    np.testing.assert_equal(ingot.load("affine.so")(x), np.maximum(x @ [[1, 2], [3, 4]] + [5, 6], 0))

    # Errors are exceptions in both the command and the module, so these try the unwinder.
    np.testing.assert_raises_regex(ingot.Error, "mlp.json", ingot.compile, "mlp.json", "no.so")
    np.testing.assert_raises_regex(ingot.Error, "not a shared library", ingot.load, "mlp.json")

    ingot.compile("mlp.pt2", "arm.so", cpu=["arm64"])
    assert ingot.signature("arm.so")["targets"] == ["arm64"]
    if "--cuda" in sys.argv:
        ingot.compile("mlp.pt2", "gpu.so", device="cuda")
        assert ingot.signature("gpu.so")["device"] == "cuda"
    print("the wheel and the tarball work")


if __name__ == "__main__":
    main()
