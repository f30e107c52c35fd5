"""Images in messages, which reach the library as base64."""

import base64
import ctypes as c
import io
import os
import weakref
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from ._library import lib
from .errors import FileError
from .types import Image, Message

PNG_MODES = "1", "L", "LA", "P", "RGB", "RGBA", "I;16"
SOURCE_KEYS = "image", "path", "image_url"


class Images:
    """A prompt's decoded images. They live in its `kerf_tokens`, which this frees."""

    def __init__(self, tokens: Any, request: bytes) -> None:
        self.handle = c.c_void_p(tokens.contents.images)
        self.key = hash(request)  # tells prompts with equal ids apart
        weakref.finalize(self, lib.kerf_tokens_free, tokens)


def file_of(image: Any) -> bytes:
    if isinstance(image, bytes | bytearray | memoryview):
        return bytes(image)
    if isinstance(image, os.PathLike):
        try:
            with open(image, "rb") as file:
                return file.read()
        except OSError as error:
            raise FileError(f"cannot read {os.fspath(image)}: {error.strerror}") from None
    if not hasattr(image, "getexif"):
        raise TypeError(f"an image is a Path, a file's bytes, a data URL or a PIL image, not {type(image).__name__}")
    saved, kept = io.BytesIO(), {"exif": image.getexif(), "icc_profile": image.info.get("icc_profile")}
    if image.mode == "CMYK":  # which only a JPEG holds
        image.save(saved, "JPEG", quality=100, subsampling=0, **kept)
    else:
        (image if image.mode in PNG_MODES else image.convert("RGBA")).save(saved, "PNG", compress_level=1, **kept)
    return saved.getvalue()


def encode_part(part: Any) -> Any:
    """A str is never a path here, since messages may come from strangers."""
    if isinstance(part, Mapping) and part.get("type") in ("image", "image_url"):
        source = next((part[key] for key in SOURCE_KEYS if part.get(key) is not None), "")
        if not isinstance(source, str | Mapping):
            return {"type": "image", "image": f"data:;base64,{base64.b64encode(file_of(source)).decode()}"}
    return part


def encode_messages(messages: Iterable[Message]) -> list[Message]:
    return [
        {**message, "content": list(map(encode_part, message["content"]))}
        if isinstance(message, Mapping) and isinstance(message.get("content"), list | tuple)
        else message
        for message in messages
    ]


def with_images(message: Message, images: Iterable[Image]) -> Message:
    """They go before the message's text. These are the caller's own, so a str that is no URL is a path."""

    def source(image: Image) -> Image:
        return Path(image) if isinstance(image, str) and not image.startswith(("data:", "http:", "https:")) else image

    content = message.get("content") or []
    text = [{"type": "text", "text": content}] if isinstance(content, str) else content
    return {**message, "content": [*({"type": "image", "image": source(image)} for image in images), *text]}
