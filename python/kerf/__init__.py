"""Runs language models with the kerf library, whose logits are the same bit for bit in every batch."""

from ._library import lib
from .errors import ArgumentError, BusyError, ContextError, Error, FileError, OutOfMemoryError, UnsupportedError
from .model import Model
from .types import EngineSettings, Message, Piece, Prompt, Reply, Scores, ScoreSettings, Settings, ToolCall

__version__: str = lib.kerf_version().decode()
__all__ = [
    "ArgumentError",
    "BusyError",
    "ContextError",
    "EngineSettings",
    "Error",
    "FileError",
    "Message",
    "Model",
    "OutOfMemoryError",
    "Piece",
    "Prompt",
    "Reply",
    "ScoreSettings",
    "Scores",
    "Settings",
    "ToolCall",
    "UnsupportedError",
]
