"""Quantized safetensors files give the logits of the floats that their formats' own tools make of them."""

import json
import re
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import save_file

from harness import Program, cached_models
from logits import TOLERANCE, Score, assert_close, error

POSITIONS = 24
# The types that each model's matrices run in.
TYPES = {
    "W4A16": {"int4"},
    "W4A16_ASYM": {"int4"},
    "W8A16": {"int8"},
    "W8A8": {"int8"},
    "FP8": {"fp8"},
    "FP8_DYNAMIC": {"fp8"},
    "FP8_BLOCK": {"fp8"},
    "NVFP4A16": {"nvfp4"},
    "MXFP4A16": {"mxfp4"},
    "awq": {"int4"},
    "gptq": {"int4"},
    "gptq_act_order": {"int4_g32"},
    "gptq_act_order_experts": {"int4_g32"},
    "gptq_v2": {"int8_g32"},
    "modelopt": {"nvfp4", "fp8"},
    "modelopt.gguf": {"nvfp4", "fp8"},
    "gpt_oss": {"mxfp4"},
    "gpt_oss.gguf": {"mxfp4"},
}


@pytest.fixture(scope="module")
def models(request: pytest.FixtureRequest) -> Path:
    def write(root: Path) -> None:
        from packed_models import write_all

        write_all(root, request.getfixturevalue("llama_cpp_source"))

    return cached_models("packed", write, "packed_models.py")


@pytest.mark.parametrize("name", TYPES)
def test_logits(kerf: Program, models: Path, score: Score, name: str) -> None:
    expected = score(models / f"{name.removesuffix('.gguf')}-floats", POSITIONS)
    # The converter rounds the embedding and the head to 16 bits.
    exact = TOLERANCE["bf16" if name.endswith(".gguf") else "f32"]
    assert_close(score(models / name, POSITIONS, "--quant", "f32"), expected, exact)
    assert_close(score(models / name, POSITIONS), expected, exact if TYPES[name] == {"fp8"} else TOLERANCE["bf16"])
    plan = kerf("plan", models / name, "--device", "cpu", "--json")
    assert TYPES[name] <= set(re.findall(r'"dtype": ?"(\w+)"', plan))


def test_an_adapter_reads_the_columns_in_the_files_order(models: Path, score: Score, tmp_path: Path) -> None:
    base = models / "gptq_act_order"
    hidden = json.loads((base / "config.json").read_text())["hidden_size"]
    a, b = np.random.default_rng(1).normal(0, 0.1, (2, 4, hidden)).astype(np.float32)
    name = "base_model.model.model.layers.0.self_attn.q_proj"
    factors = {f"{name}.lora_A.weight": a, f"{name}.lora_B.weight": b.T.copy()}
    save_file(factors, tmp_path / "adapter_model.safetensors")
    (tmp_path / "adapter_config.json").write_text(json.dumps({"peft_type": "LORA", "r": 4, "lora_alpha": 16}))
    expected = score(base, POSITIONS, "--lora", tmp_path, "--quant", "f32")
    assert error(score(base, POSITIONS), expected).mean() > 0.05
    assert_close(score(base, POSITIONS, "--lora", tmp_path), expected, TOLERANCE["bf16"])


@pytest.mark.parametrize("name", ["awq", "gptq_act_order", "modelopt.gguf"])
def test_quantize_keeps_the_values(kerf: Program, models: Path, score: Score, tmp_path: Path, name: str) -> None:
    kerf("quantize", models / name, tmp_path / "model.gguf", "--quant", "f32", "-t", 1)
    expected = score(models / name, POSITIONS, "--quant", "f32")
    assert score(tmp_path / "model.gguf", POSITIONS).tobytes() == expected.tobytes()


@pytest.mark.parametrize("device", ["cpu", "cuda_sm90a", "vulkan_card_dot"])
def test_experts_in_activation_order_keep_their_size(kerf: Program, models: Path, device: str) -> None:
    groups = kerf.json("plan", models / "gptq_act_order_experts", "--device", device)["groups"]
    matmuls = [pick for group in groups for pick in group["picks"] if pick.get("op") == "expert_linear"]
    assert len(matmuls) > 3
    assert {pick["dtype"] for pick in matmuls} == {"int4_g32"}


def test_experts_in_activation_order_move_no_bit(kerf: Program, models: Path) -> None:
    kerf("check", models / "gptq_act_order_experts", "--device", "cpu", "--threads", 2)


def test_experts_in_activation_order_have_the_cpus_bits_on_vulkan(kerf: Program, models: Path, score: Score) -> None:
    if all(device["backend"] != "vulkan" for device in kerf.json("devices")):
        pytest.skip("it needs a Vulkan device")
    model = models / "gptq_act_order_experts"
    assert score(model, 7, "--device", "vulkan", "--chunk", 1).tobytes() == score(model, 7).tobytes()


def test_a_gpu_keeps_fp8_and_nvfp4(kerf: Program, models: Path) -> None:
    assert '"fp8"' in kerf("plan", models / "FP8_BLOCK", "--device", "cuda_sm90a", "--json")
    assert '"nvfp4"' in kerf("plan", models / "NVFP4A16", "--device", "cuda_sm90a", "--json")
