"""Compile PyTorch models into shared libraries, and run them with torch or NumPy."""

from ingot._compile import compile, signature
from ingot._export import Exported, export
from ingot._model import Entry, Model, State, load
from ingot._native import Error

__all__ = ["Entry", "Error", "Exported", "Model", "State", "compile", "export", "load", "signature"]
