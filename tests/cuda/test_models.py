"""On the GPU, every family's logits are as near to transformers' in float32 as transformers' own in bf16 are."""

import json
import os
from pathlib import Path
from typing import Any

import numpy as np
import pytest
import torch
from safetensors.torch import save_file
from transformers import AutoConfig, AutoModelForCausalLM

from family_cases import CASES, GPT2, LLAMA, MISTRAL, QWEN2, QWEN3, VOCABULARY, kinds, tokens
from harness import BUILD, ROOT, Program
from tiny_models import stored_gain, stored_tensors, write_tokenizer

POSITIONS = 300


def wide(hidden: int, ffn: int, heads: int, kv_heads: int) -> dict[str, int]:
    names = ("hidden_size", "intermediate_size", "num_attention_heads", "num_key_value_heads", "num_hidden_layers")
    return dict(zip(names, (hidden, ffn, heads, kv_heads, 2), strict=True))


MIXTRAL, QWEN3_MOE = CASES["mixtral"], CASES["qwen3_moe"]
CONFIGS = {case.name: case.config for case in (LLAMA, MISTRAL, QWEN2, QWEN3, GPT2, MIXTRAL, QWEN3_MOE)} | {
    "llama-3.1-8b": LLAMA.config | wide(4096, 14336, 32, 8),
    "mistral-7b": MISTRAL.config | wide(4096, 14336, 32, 8) | {"sliding_window": 100},
    "qwen2.5-0.5b": QWEN2.config | wide(896, 4864, 14, 2),
    "qwen3-0.6b": QWEN3.config | wide(1024, 3072, 16, 8) | {"head_dim": 128},
    "gpt2-small": GPT2.config | {"n_embd": 768, "n_head": 12},
    "qwen3_moe-30b-a3b": QWEN3_MOE.config
    | wide(2048, 6144, 32, 4)
    | {"head_dim": 128, "num_experts": 128, "num_experts_per_tok": 8, "moe_intermediate_size": 768},
}
TINY: tuple[str, ...] = (
    "phi3",
    "gemma3",
    "gemma4-e2b",
    "gemma4-k_eq_v",
    "gemma4-k_eq_v-experts",
    "lfm2",
    "qwen3_5_text",
    "qwen3_5_moe",
)
# In these, near ties give some rows other experts on both sides, so which has the worst of those rows is chance.
CHOOSING: tuple[str, ...] = (
    "gpt_oss",
    "deepseek_v3",
    "glm4_moe",
    "glm4_moe_lite",
    "lfm2_moe",
    "minimax_m2",
    "nemotron_h-experts",
)
CHOOSING += ("granitemoehybrid", "qwen3_next")
TINY += (*CHOOSING, "deepseek_v3-many_heads", "nemotron_h-odd", "granite", "ministral3", "smollm3")
TINY += ("qwen4", "qwen4-budget")
CONFIGS |= {name: CASES[name].config for name in TINY}
GEMMA_HEADS = {"head_dim": 256, "sliding_window": 100}
DELTA_HEADS = {"linear_num_key_heads": 16, "linear_key_head_dim": 128, "linear_value_head_dim": 128}
QWEN3_5_LAYERS = {
    "head_dim": 256,
    "layer_types": ["linear_attention", "full_attention"],
    "rope_parameters": {"rope_type": "default", "rope_theta": 1e7, "partial_rotary_factor": 0.25},
}
CONFIGS |= {
    "phi-3-mini": CONFIGS["phi3"] | wide(3072, 8192, 32, 32),
    "gemma-3-4b": CONFIGS["gemma3"]
    | wide(2560, 10240, 8, 4)
    | kinds("sf")
    | GEMMA_HEADS
    | {"query_pre_attn_scalar": 256},
    "gemma-4-e2b": CONFIGS["gemma4-e2b"]
    | wide(1536, 6144, 8, 1)
    | kinds("sfsf")
    | GEMMA_HEADS
    | {"global_head_dim": 512, "hidden_size_per_layer_input": 256, "num_kv_shared_layers": 2},
    "gemma-4-26b-a4b": CONFIGS["gemma4-k_eq_v-experts"]
    | wide(2816, 2112, 16, 8)
    | kinds("sf")
    | GEMMA_HEADS
    | {"global_head_dim": 512, "num_global_key_value_heads": 2}
    | {"num_experts": 32, "top_k_experts": 8, "moe_intermediate_size": 704},
    "lfm2-1.2b": CONFIGS["lfm2"]
    | wide(2048, 12288, 32, 8)
    | {"block_ff_dim": 12288, "layer_types": ["conv", "full_attention"]},
    "qwen3.5-9b": CONFIGS["qwen3_5_text"]
    | wide(4096, 12288, 16, 4)
    | QWEN3_5_LAYERS
    | DELTA_HEADS
    | {"linear_num_value_heads": 32},
    "qwen3.5-35b-a3b": CONFIGS["qwen3_5_moe"]
    | wide(2048, 512, 16, 2)
    | QWEN3_5_LAYERS
    | DELTA_HEADS
    | {"linear_num_value_heads": 32, "num_experts": 64, "num_experts_per_tok": 8}
    | {"moe_intermediate_size": 512, "shared_expert_intermediate_size": 512},
}


@pytest.fixture(scope="module")
def kerf(tmp_path_factory: pytest.TempPathFactory) -> Program:
    return Program(BUILD / "kerf", tmp_path_factory.mktemp("cache"))


def write_model(folder: Path, config: dict[str, Any]) -> Any:
    """Writes bf16 weights, scaled so that every block moves the logits, and returns the model in float32."""
    (folder / "config.json").write_text(json.dumps(config))
    write_tokenizer(folder)
    torch.manual_seed(1)
    with torch.device("cuda"):
        model = AutoModelForCausalLM.from_config(AutoConfig.from_pretrained(folder), attn_implementation="eager")
    weights = {}
    for name, parameter in stored_tensors(model.eval().requires_grad_(False)):
        values = torch.randn_like(parameter)
        if name.endswith("A_log"):
            values -= 2.5
        elif parameter.dim() == 1:
            values = stored_gain(config["model_type"], name, 0.3 * values + (not name.endswith("bias")))
        else:
            values /= parameter.shape[0 if ".c_" in name else -1] ** 0.5
        parameter.copy_(values.bfloat16())
        weights[name] = values.bfloat16().cpu()
    save_file(weights, folder / "model.safetensors", {"format": "pt"})
    return model


def errors(actual: Any, expected: Any) -> Any:
    return np.linalg.norm(actual - expected, axis=1) / np.linalg.norm(expected, axis=1)


def experts_of(kerf: Program, folder: Path, ids: list[int], *flags: str) -> Any:
    """[position][layer][choice], by rising number."""
    body = {"prompt": ids, "max_tokens": 1, "return_routed_experts": True}
    line = json.dumps({"custom_id": "a", "url": "/v1/completions", "body": body})
    reply = json.loads(kerf("batch", folder, "-", *flags, stdin=line))["response"]["body"]
    return np.sort(reply["choices"][0]["routed_experts"])


@pytest.mark.parametrize("name", CONFIGS)
def test_logits_are_as_near_as_bf16(kerf: Program, tmp_path: Path, name: str) -> None:
    model = write_model(tmp_path, CONFIGS[name])
    ids = tokens(POSITIONS)
    expected = model(torch.tensor([ids], device="cuda")).logits[0].cpu().numpy()
    for _, parameter in stored_tensors(model):  # RoPE's frequencies stay float32, as they do in a model loaded as bf16.
        parameter.data = parameter.data.bfloat16()
    theirs = errors(model(torch.tensor([ids], device="cuda")).logits[0].float().cpu().numpy(), expected)

    file = tmp_path / "logits"
    kerf("score", tmp_path, "--ids", "--logits", file, "--device", "cuda", stdin=json.dumps(ids))
    ours = errors(np.fromfile(file, np.float32).reshape(POSITIONS, VOCABULARY), expected)
    print(f"{name}: kerf {np.median(ours):.2g}, transformers in bf16 {np.median(theirs):.2g}")
    assert ours.mean() <= theirs.mean()
    assert np.median(ours) <= np.median(theirs)  # Rows that a near tie sends to another expert fill the mean.
    if name in CHOOSING:
        in_f32 = experts_of(kerf, tmp_path, ids, "--device", "cpu", "--quant", "f32", "--kv-cache-dtype", "f32")
        is_alike = (experts_of(kerf, tmp_path, ids, "--device", "cuda") == in_f32).all(axis=(1, 2))
        print(f"{np.sum(~is_alike)} rows have other experts than in float32")
        ours = ours[is_alike]
    assert ours.max() <= theirs.max()


@pytest.mark.parametrize("name", TINY)
def test_check_finds_equal_bytes(kerf: Program, tmp_path: Path, name: str) -> None:
    write_model(tmp_path, CONFIGS[name])
    assert kerf.json("check", tmp_path, "--device", "cuda")["identical"]


@pytest.mark.parametrize("cache", ["f16", "q4_0"])
def test_deep_rows_have_a_prompts_bits(kerf: Program, tmp_path: Path, cache: str) -> None:
    """Blocks that share a row's attention fold its tiles 32 at a time, and the last rows have 36."""
    write_model(tmp_path, QWEN3.config | {"head_dim": 160, "num_hidden_layers": 1, "max_position_embeddings": 4096})
    flags = ("--ids", "--device", "cuda", "--kv-cache-dtype", cache)
    for chunk in (1, 64):
        kerf(
            "score",
            tmp_path,
            *flags,
            "--chunk",
            chunk,
            "--logits",
            tmp_path / str(chunk),
            stdin=json.dumps(tokens(2300)),
        )
    assert (tmp_path / "1").read_bytes() == (tmp_path / "64").read_bytes()


@pytest.mark.skipif("KERF_GPU_MODEL" not in os.environ, reason="KERF_GPU_MODEL names no trained model")
def test_a_trained_model_has_the_cpus_perplexity(kerf: Program) -> None:
    text = (ROOT / "tests/conformance/prose.txt").read_text()[:4000]  # within GPT-2's context
    cpu, gpu = (
        kerf.json("score", os.environ["KERF_GPU_MODEL"], "--device", device, stdin=text)["perplexity"]
        for device in ("cpu", "cuda")
    )
    print(f"perplexity {gpu:.3f} on the GPU, {cpu:.3f} on the CPU")
    assert gpu == pytest.approx(cpu, rel=0.01)
