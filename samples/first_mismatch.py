#!/usr/bin/env python3
"""Find the first operator at which `ingot run MODEL.pt2 --dump DUMP` parts from eager, on the sample inputs."""

import argparse
import sys
from typing import Any

import torch
from safetensors.torch import load_file


class Comparer(torch.fx.Interpreter):
    def __init__(self, module: torch.fx.GraphModule, dump: dict[str, torch.Tensor], tolerance: float) -> None:
        super().__init__(module)
        self.dump = {name.rpartition("/")[2]: (name, tensor) for name, tensor in dump.items()}
        self.tolerance = tolerance
        self.compared = 0

    def run_node(self, node: torch.fx.Node) -> Any:
        expected = super().run_node(node)
        if node.name in self.dump and isinstance(expected, torch.Tensor):
            name, actual = self.dump[node.name]
            try:
                torch.testing.assert_close(
                    actual, expected.cpu(), rtol=self.tolerance, atol=self.tolerance, equal_nan=True
                )
            except AssertionError as difference:
                sys.exit(f"{name} ({node.target}) is the first to differ:\n{difference}\n{node.stack_trace or ''}")
            self.compared += 1
        return expected


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="a .pt2 file that you trust: torch.export.load unpickles it")
    parser.add_argument("dump")
    parser.add_argument("--tolerance", type=float, default=1e-4, help="both relative and absolute")
    options = parser.parse_args()

    program = torch.export.load(options.model)
    args, kwargs = program.example_inputs
    comparer = Comparer(program.module(), load_file(options.dump), options.tolerance)
    with torch.no_grad():
        comparer.run(*torch.utils._pytree.tree_leaves((args, kwargs)), enable_io_processing=False)
    print(f"all {comparer.compared} tensors agree with eager")


if __name__ == "__main__":
    main()
