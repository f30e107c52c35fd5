"""Runs language models with the kerf library, whose logits are the same bit for bit in every batch."""

from ._library import lib
from .errors import ArgumentError, BusyError, ContextError, Error, FileError, OutOfMemoryError, UnsupportedError
from .model import Model
from .types import (
    EmbedSettings,
    EngineSettings,
    Message,
    Piece,
    Prompt,
    Ranking,
    Reply,
    RerankSettings,
    Scores,
    ScoreSettings,
    Settings,
    ToolCall,
)

__version__: str = lib.kerf_version().decode()
__all__ = [
    "ArgumentError",
    "BusyError",
    "ContextError",
    "EmbedSettings",
    "EngineSettings",
    "Error",
    "FileError",
    "Message",
    "Model",
    "OutOfMemoryError",
    "Piece",
    "Prompt",
    "Ranking",
    "Reply",
    "RerankSettings",
    "ScoreSettings",
    "Scores",
    "Settings",
    "ToolCall",
    "UnsupportedError",
]
