"""The parts of `ingot.export` that need PyTorch, which the rest of the package does not import."""
