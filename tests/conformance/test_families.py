"""Tiny random models of every family give transformers' logits from both formats.

llama.cpp writes each GGUF and runs it too, so kerf's reader cannot share a mistake with the writer.
"""

import json
import math
import shutil
from pathlib import Path
from typing import Any

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

from bench import llama
from family_cases import CASES, FUSED, tokens
from harness import Program, cached_models, convert_to_gguf
from logits import TOLERANCE, Logits, Score, assert_close, error

# llama.cpp rounds the activations of an f16 matmul too, and reads GELU from an f16 table.
PEER_TOLERANCE = {"f32": 2e-3, "f16": 1e-2, "bf16": 5e-2}
CACHE_TOLERANCE = {"f16": 5e-3, "bf16": 4e-2, "q8_0": 8e-2, "fp8": 0.25, "q4_0": 0.6}

WITH_GGUF = [name for name, case in CASES.items() if case.gguf]
CHECKED = ["gpt_oss", "deepseek_v3", "glm4_moe", "glm4_moe_lite", "nemotron_h-experts", "granite", "granitemoehybrid"]
CHECKED += ["qwen3_next", "lfm2_moe", "ministral3", "smollm3", "minimax_m2", "qwen4"]


@pytest.fixture(scope="module")
def root(llama_cpp_source: Path) -> Path:
    def write(target: Path) -> None:
        import tiny_models  # Importing transformers takes longer than a cached run of this file.

        tiny_models.write_all(target, llama_cpp_source)

    return cached_models("families", write)


def reference(root: Path, name: str) -> Logits:
    logits: Logits = np.load(root / f"{name}.npy")
    return logits


def edited(folder: Path, target: Path, **config: Any) -> Path:
    copy = shutil.copytree(folder, target / "model")
    (copy / "config.json").write_text(json.dumps(CASES[folder.name].config | config))
    return copy


@pytest.mark.parametrize("name", CASES)
def test_safetensors_matches_transformers(root: Path, score: Score, name: str) -> None:
    case = CASES[name]
    assert_close(score(root / name, case.positions), reference(root, name), TOLERANCE[case.dtype])


@pytest.mark.parametrize("name", WITH_GGUF)
def test_gguf_matches_transformers(root: Path, score: Score, name: str) -> None:
    case = CASES[name]
    assert_close(score(root / f"{name}.gguf", case.positions), reference(root, name), TOLERANCE[case.dtype])


@pytest.mark.parametrize("name", FUSED)
def test_fused_qkv_gives_equal_bytes(root: Path, score: Score, name: str) -> None:
    fused, apart = root / f"{name}-fused.gguf", root / f"{name}.gguf"
    assert fused.read_bytes().count(b"attn_q.weight") < apart.read_bytes().count(b"attn_q.weight")
    assert score(fused, 20).tobytes() == score(apart, 20).tobytes()


@pytest.mark.parametrize("name", WITH_GGUF)
def test_llama_cpp_reads_the_gguf_alike(root: Path, name: str) -> None:
    case = CASES[name]
    settings = llama.Settings(flash_attention=False, cache_type="F32")
    logits = llama.logits(root / f"{name}.gguf", tokens(case.positions), settings, threads=1)
    assert_close(logits, reference(root, name), PEER_TOLERANCE[case.dtype])


@pytest.mark.parametrize(("name", "other"), [(name, case.unlike) for name, case in CASES.items() if case.unlike])
def test_a_missed_setting_would_show(root: Path, name: str, other: str) -> None:
    assert error(reference(root, name), reference(root, other)).max() > 10 * PEER_TOLERANCE["f32"]


@pytest.mark.parametrize(("name", "other"), [(name, case.same_as) for name, case in CASES.items() if case.same_as])
def test_equal_meanings_give_equal_bytes(root: Path, score: Score, name: str, other: str) -> None:
    positions = CASES[name].positions
    assert score(root / name, positions).tobytes() == score(root / other, positions).tobytes()


@pytest.mark.parametrize("positions", [7, 8, 9, 20])
@pytest.mark.parametrize("chunk", [1, 512])
@pytest.mark.parametrize(
    "name", ["mistral-window_8", "qwen2-window_by_type", "qwen2-window_off", "gemma3", "gemma4-e2b"]
)
def test_window_boundary(root: Path, score: Score, name: str, chunk: int, positions: int) -> None:
    assert_close(score(root / name, positions, "--chunk", chunk), reference(root, name)[:positions], TOLERANCE["f32"])


@pytest.mark.parametrize(
    "name", ["mistral-window_8", "mistral-window_129", "qwen3-window_by_type", "qwen3-yarn", "gemma4-e2b"]
)
def test_decoding_outlasts_the_window(root: Path, score: Score, name: str) -> None:
    assert_close(score(root / name, CASES[name].positions, "--chunk", 1), reference(root, name), TOLERANCE["f32"])


@pytest.mark.parametrize("cache", CACHE_TOLERANCE)
@pytest.mark.parametrize("name", ["llama-wide", "gpt2-wide", "qwen3-head_dim", "deepseek_v3-many_heads"])
def test_cache_types(root: Path, score: Score, name: str, cache: str) -> None:
    logits, expected = score(root / name, CASES[name].positions, cache=cache), reference(root, name)
    assert_close(logits, expected, CACHE_TOLERANCE[cache])
    assert error(logits, expected).max() > TOLERANCE["f32"], "the cache was not rounded"


@pytest.mark.parametrize("name", CHECKED)
def test_nothing_moves_a_bit(kerf: Program, root: Path, name: str) -> None:
    """The families that no C test runs on stored weights."""
    kerf("check", root / name, "--device", "cpu", "--threads", 2)


@pytest.mark.parametrize("name", ["gemma3-nested", "gemma4-e2b-nested"])
def test_gemma_loads_as_published(root: Path, score: Score, tmp_path: Path, name: str) -> None:
    """Gemma 3 has the older order of prefixes. Gemma 4 keeps weights that its sharing layers never read."""
    model = edited(root / name, tmp_path)
    weights = load_file(model / "model.safetensors")
    if name == "gemma3-nested":
        weights = {
            key.removeprefix("model.").replace("language_model.", "language_model.model."): value
            for key, value in weights.items()
        }
    else:
        unread = [f"language_model.layers.6.self_attn.{part}" for part in ("k_proj", "v_proj", "k_norm")]
        unread += ["vision_tower.patch", "audio_tower.output", "embed_vision.projection", "embed_audio.projection"]
        weights |= {f"model.{key}.weight": np.ones(4, np.float32) for key in unread}
    save_file(weights, model / "model.safetensors")
    assert_close(score(model, 64), reference(root, name)[:64], TOLERANCE["f32"])


@pytest.mark.parametrize("chunk", [1, 7])
@pytest.mark.parametrize("name", ["lfm2", "qwen3_5_text", "nemotron_h", "qwen4"])
def test_state_outlasts_a_step(root: Path, score: Score, name: str, chunk: int) -> None:
    assert_close(score(root / name, CASES[name].positions, "--chunk", chunk), reference(root, name), TOLERANCE["f32"])


@pytest.mark.parametrize(
    ("text", "vision"),
    [("language_model.", ""), ("language_model.", "language_model."), ("language_model." * 3, "language_model.")],
)
def test_qwen3_5_loads_as_published(root: Path, score: Score, tmp_path: Path, text: str, vision: str) -> None:
    """The last two are as transformers 5.5 saved it."""
    model = edited(root / "qwen3_5_text-tied-nested", tmp_path)
    weights = load_file(model / "model.safetensors")
    weights = {key.replace("model.", f"model.{text}", 1): value for key, value in weights.items()}
    weights |= {key: np.ones(4, np.float32) for key in (f"model.{vision}visual.merger.norm.weight", "mtp.norm.weight")}
    save_file(weights, model / "model.safetensors")
    assert_close(score(model, 64), reference(root, "qwen3_5_text-tied")[:64], TOLERANCE["f32"])


@pytest.mark.parametrize("prefix", ["_orig_mod.", "module.", "base_model.model."])
def test_wrappers_change_nothing(root: Path, score: Score, tmp_path: Path, prefix: str) -> None:
    model = edited(root / "llama", tmp_path)
    weights = load_file(model / "model.safetensors")
    save_file({prefix + key: value for key, value in weights.items()}, model / "model.safetensors")
    assert score(model, 20).tobytes() == score(root / "llama", 20).tobytes()


def test_yarn_settings_survive_conversion(root: Path, score: Score, llama_cpp_source: Path, tmp_path: Path) -> None:
    """llama.cpp writes these but reads none. transformers lacks attn_factor, so it is given the product instead."""
    names = ["llama-yarn_attention_factor", "llama-yarn_untruncated", "llama-yarn_no_gain"]
    scaling = CASES["llama-yarn"].config["rope_scaling"] | {"attn_factor": 1 / (1 + 0.1 * math.log(4))}
    folders = [root / names[0], root / names[1], edited(root / "llama-yarn", tmp_path, rope_scaling=scaling)]
    assert_close(score(folders[2], 64), reference(root, names[2])[:64], TOLERANCE["f32"])
    jobs = [(folder, "f32", tmp_path / f"{name}.gguf") for folder, name in zip(folders, names, strict=True)]
    convert_to_gguf(llama_cpp_source, jobs)
    for name in names:
        assert_close(score(tmp_path / f"{name}.gguf", CASES[name].positions), reference(root, name), TOLERANCE["f32"])


def test_mistral_small_loads_as_transformers_saves_it(score: Score, llama_cpp_source: Path, tmp_path: Path) -> None:
    import torch
    from transformers import AutoConfig, AutoModelForImageTextToText

    from tiny_models import write_tokenizer

    text = CASES["mistral"].config | {"initializer_range": 0.1, "architectures": None}
    vision = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}
    config = AutoConfig.for_model("mistral3", text_config=text, vision_config=vision, tie_word_embeddings=False)
    torch.manual_seed(1)
    model = AutoModelForImageTextToText.from_config(config).requires_grad_(False)
    model.save_pretrained(tmp_path / "model")
    write_tokenizer(tmp_path / "model")
    convert_to_gguf(llama_cpp_source, [(tmp_path / "model", "f32", tmp_path / "model.gguf")])
    assert b"mistral3.block_count" in (tmp_path / "model.gguf").read_bytes()
    for name in ("model", "model.gguf"):
        assert_close(score(tmp_path / name, 64), model(torch.tensor([tokens(64)])).logits[0].numpy(), TOLERANCE["f32"])


def test_a_residual_may_pass_the_range_of_f16(root: Path, score: Score, tmp_path: Path) -> None:
    """With the embedding and all that is added to it 2^16 times as large, the norms give what they gave before."""
    config = {"tie_word_embeddings": False, "rms_norm_eps": 0}
    plain, large = (edited(root / "gemma3", tmp_path / name, **config) for name in ("plain", "large"))
    weights = load_file(plain / "model.safetensors")
    weights["lm_head.weight"] = weights["model.embed_tokens.weight"].copy()
    save_file(weights, plain / "model.safetensors")
    for key in weights:
        if ".post_" in key:
            weights[key] = (weights[key] + 1) * 2**16 - 1
    weights["model.embed_tokens.weight"] *= 2**16
    save_file(weights, large / "model.safetensors")
    flags = ("--quant", "f16")
    assert_close(score(large, 64, *flags, cache="f16"), score(plain, 64, *flags, cache="f16"), CACHE_TOLERANCE["f16"])


def test_tied_head_may_be_present(root: Path, score: Score, tmp_path: Path) -> None:
    model = edited(root / "llama-tied", tmp_path)
    weights = load_file(model / "model.safetensors")
    save_file(weights | {"lm_head.weight": weights["model.embed_tokens.weight"].copy()}, model / "model.safetensors")
    assert_close(score(model, 64), reference(root, "llama-tied")[:64], TOLERANCE["f32"])


@pytest.mark.parametrize(
    ("name", "config", "words"),
    [
        ("llama-tied", {"tie_word_embeddings": False}, "lm_head"),
        ("llama", {"head_dim": 32}, "_proj"),
        ("llama", {"rope_scaling": {"rope_type": "zigzag", "factor": 2}}, "zigzag"),
        ("llama", {"rope_scaling": {"type": "zigzag", "factor": 2}}, "zigzag"),
        ("llama", {"rope_parameters": {"rope_type": "zigzag", "rope_theta": 10000}}, "zigzag"),
        ("llama", {"hidden_act": "zigzag"}, "zigzag"),
        ("llama", {"model_type": "zigzag", "architectures": ["ZigzagForCausalLM"]}, "zigzag"),
        ("qwen3_5_text", {"attn_output_gate": False}, "attn_output_gate"),
        ("qwen3_5_text", {"output_gate_type": "sigmoid"}, "output_gate_type"),
        ("qwen3_5_text", {"layer_types": ["zigzag"] * 4}, "zigzag"),
        ("lfm2", {"conv_L_cache": 4}, "conv.conv.weight"),
        ("gemma3", {"hidden_activation": "zigzag"}, "zigzag"),
        ("gemma3", {"attn_logit_softcapping": 50}, "attn_logit_softcapping"),
        ("gemma3", {"use_bidirectional_attention": True}, "cannot generate text"),
        ("gemma4", {"use_bidirectional_attention": "all"}, "use_bidirectional_attention"),
        ("gpt2", {"activation_function": "zigzag"}, "zigzag"),
        ("deepseek_v3", {"scoring_func": "softmax"}, "scoring_func"),
        ("deepseek_v3", {"n_group": 5}, "not 5 equal groups"),
        ("gpt_oss", {"swiglu_alpha": 1.0}, "swiglu_alpha"),
        ("nemotron_h", {"time_step_limit": [0.001, math.inf]}, "time_step_limit"),
        ("nemotron_h", {"hybrid_override_pattern": "M*Z-"}, "'Z'"),
        ("qwen3_next", {"mlp_only_layers": [1]}, "dense_layer"),
        ("deepseek_v3", {"model_type": "zigzag"}, "the closest, deepseek_v3"),
        ("nemotron_h", {"model_type": "zigzag"}, "the closest, nemotron_h"),
        ("qwen3_moe", {"model_type": "zigzag"}, "the closest, qwen3_moe"),
        ("llama", {"model_type": "zigzag"}, "the closest, llama"),
    ],
)
def test_refused_by_name(
    kerf: Program, root: Path, tmp_path: Path, name: str, config: dict[str, Any], words: str
) -> None:
    model = edited(root / name, tmp_path, **config)
    assert words in kerf.refusal("score", model, "--ids", stdin="[1, 2]").replace(str(model), "")
