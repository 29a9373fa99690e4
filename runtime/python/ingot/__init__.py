"""Compile torch.export programs into shared libraries, and run them with torch or NumPy."""

from ingot._compile import compile
from ingot._model import Entry, Model, State, load
from ingot._native import Error

__all__ = ["Entry", "Error", "Model", "State", "compile", "load"]
