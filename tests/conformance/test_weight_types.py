"""Every weight type decodes to the gguf package's values, and encodes to its bytes."""

from pathlib import Path

import numpy as np
import pytest
from gguf.constants import GGML_QUANT_SIZES, GGMLQuantizationType
from gguf.quants import dequantize, quantize

from bench import llama, random_gguf
from bench.models import Model
from family_cases import QWEN3, tokens
from harness import Tool
from logits import TOLERANCE, Score, assert_close

ENCODED = ["F32", "F16", "BF16", "Q8_0", "Q4_0", "Q4_1", "Q5_0", "Q5_1"]
DECODED = [*ENCODED, "Q2_K", "Q3_K", "Q4_K", "Q5_K", "Q6_K", "IQ4_NL", "IQ4_XS"]
CODED = ["IQ1_S", "IQ1_M", "IQ2_XXS", "IQ2_XS", "IQ2_S", "IQ3_XXS", "IQ3_S", "MXFP4", "NVFP4"]


def convert(tool: Tool, action: str, name: str, data: bytes) -> bytes:
    result = tool("dtype").run(action, name, stdin=data)
    assert result.returncode == 0
    return result.stdout


@pytest.mark.parametrize("name", DECODED + CODED)
def test_any_bytes_decode_to_the_same_bits(tool: Tool, name: str) -> None:
    kind = GGMLQuantizationType[name]
    block, size = GGML_QUANT_SIZES[kind]
    stored = np.random.default_rng(1).integers(0, 256, (2000, 256 // block * size), dtype=np.uint8)
    with np.errstate(all="ignore"):
        expected = dequantize(stored, kind).ravel()
    if name == "NVFP4":  # kerf's block ends with the tensor's scale.
        blocks = stored.reshape(-1, size)
        stored = np.hstack([blocks, np.ones((len(blocks), 1), np.float32).view(np.uint8)])
    actual = np.frombuffer(convert(tool, "decode", name, stored.tobytes()), np.float32)
    numbers = ~np.isnan(expected)
    assert numbers.mean() > 0.9
    np.testing.assert_array_equal(np.isnan(actual), ~numbers)
    np.testing.assert_array_equal(actual[numbers].view(np.uint32), expected[numbers].view(np.uint32))


@pytest.mark.parametrize("name", CODED)
def test_a_model_gives_llama_cpps_logits(score: Score, tmp_path: Path, name: str) -> None:
    """Each engine rounds activations in its own way."""
    shape = {"hidden_size": 256, "intermediate_size": 512, "head_dim": 64, "num_hidden_layers": 1}
    config = Model("qwen3-0.6b", name).config | QWEN3.config | shape | {"tie_word_embeddings": True}
    random_gguf.write(tmp_path / "model.gguf", config, name)
    expected = llama.logits(tmp_path / "model.gguf", tokens(24), llama.Settings(flash_attention=False), threads=1)
    assert_close(score(tmp_path / "model.gguf", 24), expected, TOLERANCE["bf16"])


@pytest.mark.parametrize("name", ENCODED)
def test_encoding_gives_the_same_bytes(tool: Tool, name: str) -> None:
    rng = np.random.default_rng(2)
    smooth = rng.normal(size=(2000, 256)) * 10 ** rng.uniform(-9, 3, (2000, 1))
    ties = rng.integers(-16, 17, (200, 256)) / 2
    halves = (rng.integers(-127, 127, (200, 256)) + 0.5).astype(np.float32)
    halves[100:] = np.nextafter(halves[100:], np.float32(0))
    halves[:, ::32] = 127
    flat = np.repeat([[0.0], [1.0], [-3.0]], 256, axis=1)
    values = np.concatenate([smooth, ties, halves, flat]).astype(np.float32)
    expected = quantize(values, GGMLQuantizationType[name]).view(np.uint8).ravel()
    np.testing.assert_array_equal(np.frombuffer(convert(tool, "encode", name, values.tobytes()), np.uint8), expected)
