"""Arm and older x86-64 processors give this one's logits and sampled text. `make test-arm` runs this."""

from pathlib import Path

import pytest

from bench import random_gguf
from bench.models import Model
from harness import BUILD, DEV_CACHE, Program

TINY = {
    "vocab_size": 300,
    "hidden_size": 256,
    "intermediate_size": 512,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 64,
    "max_position_embeddings": 256,
}
SAMPLING = ["--temperature", 0.9, "--top-p", 0.95, "--seed", 7]
FIELDS = ["prompt_tokens", "tokens", "text", "logits_hash", "system_fingerprint"]
ON_ARM = ["qemu-aarch64", "-L", f"{DEV_CACHE}/arm64", f"{BUILD}-arm/kerf"]


def compare(kerf: Program, folder: Path, shape: str, mix: str, *flags: str, emulator: list[str] = ON_ARM) -> None:
    model = folder / "model.gguf"
    random_gguf.write(model, Model(shape, mix).config | TINY, mix)
    run = ["run", model, "--raw", "-p", "Rivers run to the sea", "-n", 6, *SAMPLING, "--device", "cpu", *flags]
    native = kerf.json(*run)
    emulated = Program(Path(emulator[0]), folder / "cache").json(*emulator[1:], *run)
    assert len(native["tokens"]) == 6
    assert [emulated[field] for field in FIELDS] == [native[field] for field in FIELDS]


@pytest.mark.parametrize("mix", random_gguf.TYPES)
def test_weight_types(kerf: Program, tmp_path: Path, mix: str) -> None:
    compare(kerf, tmp_path, "qwen3-0.6b", mix)


@pytest.mark.parametrize("cache", ["f32", "bf16", "q8_0", "fp8", "q4_0"])
def test_cache_types(kerf: Program, tmp_path: Path, cache: str) -> None:
    compare(kerf, tmp_path, "llama-3.1-8b", "Q4_K_M", "--kv-cache-dtype", cache)


@pytest.mark.parametrize("quant", ["q8_0", "q4_0"])
def test_quantizing_at_load(kerf: Program, tmp_path: Path, quant: str) -> None:
    compare(kerf, tmp_path, "llama-3.1-8b", "BF16", "--quant", quant)


@pytest.mark.parametrize("processor", ["qemu64", "SandyBridge", "Haswell,-bmi2", "Haswell,-fma", "Haswell,-f16c"])
def test_older_x86_processors(kerf: Program, tmp_path: Path, processor: str) -> None:
    """The emulator faults on an instruction that the processor lacks."""
    compare(kerf, tmp_path, "qwen3-0.6b", "Q4_K_M", emulator=["qemu-x86_64", "-cpu", processor, str(kerf.path)])


@pytest.mark.parametrize("mix", ["Q4_K_M", "BF16"])
def test_arm_without_dot_products(kerf: Program, tmp_path: Path, mix: str) -> None:
    compare(kerf, tmp_path, "qwen3-0.6b", mix, emulator=[ON_ARM[0], "-cpu", "cortex-a72", *ON_ARM[1:]])
