"""Pictures that the tests draw, and the files and colour profiles that they are saved with."""

import base64
import io
import struct
import zlib
from collections.abc import Iterable
from typing import Any

import numpy as np
from PIL import Image, ImageDraw

D50 = 0.9642, 1.0, 0.8249
DISPLAY_P3 = (0.5151, 0.2412, -0.0011), (0.2920, 0.6922, 0.0419), (0.1571, 0.0666, 0.7841)


def photo(width: int, height: int, seed: int = 0) -> Image.Image:
    """It has gradients, hard edges and noise, and no symmetry."""
    y, x = np.mgrid[:height, :width]
    noise = np.random.default_rng(seed).integers(0, 24, (height, width, 3))
    image = Image.fromarray(
        (np.stack([x * 230 // width, y * 230 // height, (x + 2 * y) % 230], -1) + noise).astype("u1")
    )
    ImageDraw.Draw(image).rectangle((0, 0, width // 3, height // 4), "white")
    ImageDraw.Draw(image).ellipse((width // 4, height // 5, width // 2, height // 2), "black")
    return image


def shape(colour: str, size: tuple[int, int] = (96, 64)) -> Image.Image:
    image = Image.new("RGB", size, "white")
    ImageDraw.Draw(image).circle((size[0] / 2, size[1] / 2), min(size) * 0.4, colour)
    return image


def saved(image: Image.Image, kind: str = "PNG", **settings: Any) -> bytes:
    file = io.BytesIO()
    image.save(file, kind, **settings)
    return file.getvalue()


def encoded(file: bytes) -> str:
    return base64.b64encode(file).decode()


def data_url(file: bytes) -> str:
    return f"data:image/png;base64,{encoded(file)}"


def orientation(value: int) -> Image.Exif:
    exif = Image.Exif()
    exif[0x10F], exif[0x112] = "A camera", value
    return exif


def chunk(kind: bytes, data: bytes) -> bytes:
    return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))


def png(width: int, height: int, depth: int, colour: int, rows: bytes, *extra: bytes, interlace: int = 0) -> bytes:
    """For what Pillow does not write."""
    header = chunk(b"IHDR", struct.pack(">IIBBBBB", width, height, depth, colour, 0, 0, interlace))
    return b"".join([b"\x89PNG\r\n\x1a\n", header, *extra, chunk(b"IDAT", zlib.compress(rows)), chunk(b"IEND", b"")])


def fixed(values: Iterable[float]) -> bytes:
    return b"".join(struct.pack(">i", round(value * 65536)) for value in values)


def profile(kind: bytes, space: bytes, connection: bytes, tags: dict[bytes, bytes]) -> bytes:
    """An ICC profile of version 2."""
    tags = {b"wtpt": b"XYZ \0\0\0\0" + fixed(D50), b"cprt": b"text\0\0\0\0" + bytes(range(32, 127)) + b"\0", **tags}
    table, data, start = b"", b"", 132 + 12 * len(tags)
    for name, value in tags.items():
        table += name + struct.pack(">II", start + len(data), len(value))
        data += value + bytes(-len(value) % 4)
    header = struct.pack(">I4xI4s4s4s12x4s28x", start + len(data), 0x02100000, kind, space, connection, b"acsp")
    return (header + fixed(D50)).ljust(128, b"\0") + struct.pack(">I", len(tags)) + table + data


def gamma_curve(gamma: float) -> bytes:
    return b"curv\0\0\0\0" + struct.pack(">IH", 1, round(gamma * 256))


def wide_profile() -> bytes:
    tags = {bytes([name]) + b"TRC": gamma_curve(1.8) for name in b"rgb"}
    tags |= {bytes([name]) + b"XYZ": b"XYZ \0\0\0\0" + fixed(xyz) for name, xyz in zip(b"rgb", DISPLAY_P3, strict=True)}
    return profile(b"mntr", b"RGB ", b"XYZ ", tags)


def grey_profile() -> bytes:
    return profile(b"mntr", b"GRAY", b"XYZ ", {b"kTRC": gamma_curve(1.0)})


def press_profile() -> bytes:
    """A table from each mix of whole inks to L*a*b*."""
    inks = np.array([(-70, -30, -45), (-80, 65, -5), (-15, -5, 80), (0, 0, 0)])
    table = (np.indices((2,) * 4).reshape(4, -1).T @ inks + (255, 128, 128)).astype("u1")
    table[1::2] = 0, 128, 128  # wherever there is black
    ramp = bytes(range(256))
    lut = b"mft1\0\0\0\0\4\3\2\0" + fixed(np.eye(3).flat) + 4 * ramp + table.tobytes() + 3 * ramp
    return profile(b"prtr", b"CMYK", b"Lab ", {b"A2B0": lut})
