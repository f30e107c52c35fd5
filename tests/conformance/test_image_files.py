"""An image's file decodes to what a viewer shows, by Pillow's reading of it, or is refused with the cause."""

import base64
import io
import json
import re
import struct
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pytest
from PIL import Image, ImageCms, ImageOps

from harness import Tool
from pictures import chunk, encoded, grey_profile, orientation, photo, png, press_profile, saved, wide_profile

Decode = Callable[[bytes], Any]
PHOTO = photo(75, 46)
PIXELS = np.asarray(PHOTO)
SEE_THROUGH = Image.merge("RGBA", [*PHOTO.split(), photo(75, 46, 1).split()[0]])
PNG, JPEG, WEBP = (saved(PHOTO, kind) for kind in ("PNG", "JPEG", "WEBP"))
PROGRESSIVE = saved(PHOTO, "JPEG", progressive=True)
FRAME, SCAN = JPEG.index(b"\xff\xc0"), JPEG.index(b"\xff\xda")
SRGB = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB"))


@pytest.fixture
def decode(tool: Tool, tmp_path: Path) -> Decode:
    """The pixels, or the error."""
    program = tool("image")

    def run(file: bytes) -> Any:
        (tmp_path / "image").write_bytes(file)
        result = json.loads(program("decode", tmp_path / "image"))
        if "error" in result:
            return result["error"]
        return np.fromfile(tmp_path / "image.rgb", np.uint8).reshape(result["height"], result["width"], 3)

    return run


def seen(file: bytes) -> Any:
    image = ImageOps.exif_transpose(Image.open(io.BytesIO(file)))
    if profile := image.info.get("icc_profile"):
        own = ImageCms.ImageCmsProfile(io.BytesIO(profile))
        image = (
            ImageCms.profileToProfile(image, own, SRGB, outputMode="RGBA" if image.mode == "RGBA" else "RGB") or image
        )
    return np.asarray(Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA")))[..., :3]


def distance(pixels: Any, wanted: Any) -> int:
    assert not isinstance(pixels, str), pixels
    assert pixels.shape == wanted.shape
    return int(np.abs(pixels.astype(int) - wanted).max())


def spliced(file: bytes, at: int, new: bytes, old: int | None = None) -> bytes:
    return file[:at] + new + file[at + (len(new) if old is None else old) :]


ORDINARY = {
    **{f"png {mode}": saved(PHOTO.convert(mode)) for mode in ("1", "L", "P", "RGB")},
    **{f"png {mode}": saved(SEE_THROUGH.convert(mode)) for mode in ("LA", "RGBA")},
    "png of 4 bits": saved(PHOTO.quantize(16), bits=4),
    "png palette with alpha": saved(SEE_THROUGH.quantize(64)),
    "png colour key": saved(PHOTO, transparency=(0, 0, 0)),
    "png animated": saved(PHOTO, save_all=True, append_images=[photo(75, 46, 2).rotate(9)]),
    "jpeg": JPEG,
    "jpeg 4:4:4": saved(PHOTO, "JPEG", subsampling=0),
    "jpeg 4:2:2 with restarts": saved(PHOTO, "JPEG", subsampling=1, restart_marker_blocks=2),
    "jpeg progressive": PROGRESSIVE,
    "jpeg grey": saved(PHOTO.convert("L"), "JPEG"),
    "jpeg rgb": saved(PHOTO, "JPEG", keep_rgb=True),
    "jpeg cmyk": saved(Image.merge("CMYK", SEE_THROUGH.split()), "JPEG", progressive=True),
    "jpeg with a second picture": saved(PHOTO, "MPO", save_all=True, append_images=[photo(20, 20)]),
    "webp": WEBP,
    "webp lossless": saved(PHOTO, "WEBP", lossless=True),
    "webp with alpha": saved(SEE_THROUGH, "WEBP"),
    "webp animated": saved(SEE_THROUGH.rotate(0, translate=(9, 9)), "WEBP", save_all=True, append_images=[SEE_THROUGH]),
}


@pytest.mark.parametrize("name", ORDINARY)
def test_pixels(decode: Decode, name: str) -> None:
    assert distance(decode(ORDINARY[name]), seen(ORDINARY[name])) == 0


@pytest.mark.parametrize("kind", ["PNG", "JPEG", "WEBP"])
def test_orientations(decode: Decode, kind: str) -> None:
    for value in range(10):
        exif = orientation(value)
        exif.endian = "<>"[value % 2]
        file = saved(PHOTO, kind, exif=exif)
        assert distance(decode(file), seen(file)) == 0, value


def test_exif_after_the_pixels(decode: Decode) -> None:
    file = spliced(PNG, len(PNG) - 12, chunk(b"eXIf", orientation(6).tobytes()[6:]), 0)
    assert distance(decode(file), np.rot90(PIXELS, -1)) == 0


@pytest.mark.parametrize(("colour", "channels"), [(0, [1]), (2, [0, 1, 2]), (4, [1, 3]), (6, [0, 1, 2, 3])])
def test_16_bits_are_scaled_and_not_clipped(decode: Decode, colour: int, channels: list[int]) -> None:
    narrow = np.asarray(SEE_THROUGH)[..., channels]
    wide = (narrow.astype(int) * 257 + np.random.default_rng(0).integers(-100, 100, narrow.shape)).clip(0, 65535)
    rows = b"".join(b"\0" + row.astype(">u2").tobytes() for row in wide)
    assert distance(decode(png(75, 46, 16, colour, rows)), seen(saved(Image.fromarray(narrow.squeeze())))) == 0


def test_interlacing(decode: Decode) -> None:
    passes = [(0, 0, 8, 8), (0, 4, 8, 8), (4, 0, 8, 4), (0, 2, 4, 4), (2, 0, 4, 2), (0, 1, 2, 2), (1, 0, 2, 1)]
    rows = b"".join(b"\0" + row.tobytes() for y, x, down, across in passes for row in PIXELS[y::down, x::across])
    assert distance(decode(png(75, 46, 8, 2, rows, interlace=1)), PIXELS) == 0


PROFILED = {
    **{kind: (SEE_THROUGH if kind != "JPEG" else PHOTO, kind, wide_profile()) for kind in ("PNG", "JPEG", "WEBP")},
    **{f"grey {kind}": (PHOTO.convert("L"), kind, grey_profile()) for kind in ("PNG", "JPEG")},
    "cmyk": (Image.merge("CMYK", SEE_THROUGH.split()), "JPEG", press_profile()),
}


@pytest.mark.parametrize("name", PROFILED)
def test_colour_profiles(decode: Decode, name: str) -> None:
    image, kind, profile = PROFILED[name]
    file = saved(image, kind, icc_profile=profile)
    assert distance(decode(file), seen(file)) <= 1
    assert distance(decode(file), seen(saved(image, kind))) > 15


def test_a_profile_that_says_nothing_changes_nothing(decode: Decode) -> None:
    for profile in SRGB.tobytes(), wide_profile()[:200], press_profile(), grey_profile():
        assert distance(decode(saved(PHOTO, "JPEG", icc_profile=profile)), seen(JPEG)) == 0


def test_gamma(decode: Decode) -> None:
    linear, usual = (spliced(PNG, 33, chunk(b"gAMA", struct.pack(">I", gamma)), 0) for gamma in (100000, 45455))
    assert distance(decode(linear), np.round(255 * (PIXELS / 255) ** (1 / 2.2))) == 0
    assert distance(decode(usual), PIXELS) == 0


QUIRKS = {
    "base64": (encoded(JPEG).encode(), JPEG),
    "base64 in lines": (b" " + base64.encodebytes(WEBP).replace(b"\n", b"\r\n"), WEBP),
    "base64 for URLs": (base64.urlsafe_b64encode(PNG + bytes(1 - len(PNG) % 3 + 3)).rstrip(b"="), PNG),
    "a wrong media type": (b"DATA:image/gif;name=a.gif;BASE64," + base64.b64encode(PNG), PNG),
    **{
        f"bytes after {name}": (file + b"\xff\xda" * 99, file)
        for name, file in {"a": PNG, "b": JPEG, "c": WEBP}.items()
    },
    "a png with no end": (PNG[:-12], PNG),
    "a png with a damaged comment": (spliced(PNG, 33, chunk(b"tEXt", b"a\0b")[:-1] + b"?", 0), PNG),
    "a jpeg with no end": (JPEG[:-2], JPEG),
    "a jpeg with stray bytes": (spliced(JPEG, FRAME, b"\0\0\0\xff\xff", 0), JPEG),
}


@pytest.mark.parametrize("name", QUIRKS)
def test_quirks(decode: Decode, name: str) -> None:
    file, clean = QUIRKS[name]
    assert distance(decode(file), seen(clean)) == 0


def lacking_end(webp: bytes) -> bytes:
    """Its chunks fit together."""
    codes = webp[20 : len(webp) // 8 * 6]
    return b"RIFF" + struct.pack("<I", len(codes) + 12) + webp[8:16] + struct.pack("<I", len(codes)) + codes


LAST_SCAN = PROGRESSIVE.rindex(b"\xff\xda")
HUGE_CANVAS = spliced(ORDINARY["webp animated"], 24, (15999).to_bytes(3, "little") * 2)
REFUSED = {
    **{f"is an? {kind}, and kerf reads PNG": saved(PHOTO, kind) for kind in ("GIF", "BMP", "TIFF", "AVIF", "ICO")},
    "is a HEIC": b"\0\0\0\x18ftypheic" + bytes(40),
    "is an SVG": b"data:image/svg+xml;base64," + base64.b64encode(b"<svg></svg>"),
    "is a URL, and kerf fetches none": b"https://example.com/a.png",
    "is a URL": b"file:///photos/a.png",
    "reads no path": b"/photos/a.png",
    "has no data": b" ",
    "is empty": b"data:image/png;base64,",
    "without ';base64,'": b"data:image/png,abc",
    "base64 is damaged": b"data:image/png;base64,abc*",
    "PNG: it is cut off": PNG[:-40],
    "PNG: a checksum": spliced(PNG, 200, b"????"),
    "PNG: Not enough": png(7680, 4320, 8, 6, bytes(99)),
    "limit for a PNG is 128 MiB": png(4097, 4096, 16, 6, b""),
    "PNG: its pixels do not end": png(1, 1, 8, 0, bytes(50_000_000)),
    "PNG with no pixels": png(0, 9, 8, 0, b""),
    "has 60000 by 60000 pixels": png(60000, 60000, 8, 0, b""),
    "has 4294967295 by 1 pixels": png(2**32 - 1, 1, 8, 0, b""),
    "has 65000 by 65000 pixels": spliced(JPEG, FRAME + 5, struct.pack(">HH", 65000, 65000)),
    "has 16000 by 16000 pixels": HUGE_CANVAS,
    "JPEG: .*premature end": JPEG[: SCAN + 200],
    "JPEG: Corrupt": spliced(JPEG, FRAME + 5, struct.pack(">HH", 8000, 8000)),
    "JPEG: it is cut off": PROGRESSIVE[:LAST_SCAN],
    "limit of 32 scans": spliced(PROGRESSIVE, LAST_SCAN, PROGRESSIVE[LAST_SCAN:-2] * 30, 0),
    "4096 segments": spliced(JPEG, FRAME, b"\xff\xe2\0\2" * 5000, 0),
    "arithmetic coding": spliced(JPEG, FRAME, b"\xff\xc9"),
    "more than 8 bits": spliced(JPEG, FRAME + 4, b"\x0c"),
    "damaged WebP": WEBP[:-40],
    **{
        f"WebP: its pixels{'.' * lossless}": lacking_end(saved(PHOTO, "WEBP", lossless=lossless)) for lossless in (0, 1)
    },
    "limit of 32 MiB": PNG + bytes(32 << 20),
}


@pytest.mark.parametrize("cause", REFUSED)
def test_refusals(decode: Decode, cause: str) -> None:
    assert re.search(cause, str(decode(REFUSED[cause])))


def test_compressed_text_is_never_inflated(decode: Decode) -> None:
    bomb = chunk(b"zTXt", b"a\0\0" + zlib.compress(bytes(7_000_000)))
    assert distance(decode(spliced(PNG, 33, bomb * 900, 0)), PIXELS) == 0
