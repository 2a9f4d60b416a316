"""A sparse matrix that is analysed once and multiplied many times."""

from .matrix import PreparedMatrix, prepare
from .source import Options

__all__ = ["Options", "PreparedMatrix", "prepare"]
