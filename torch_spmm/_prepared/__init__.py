"""A sparse matrix that is analysed once and multiplied many times."""

from .matrix import PreparedMatrix, prepare
from .operand import PreparedOperand
from .source import Options

__all__ = ["Options", "PreparedMatrix", "PreparedOperand", "prepare"]
