"""The benchmark's random files stand in for real ones only if they have the same types and sane activations."""

from pathlib import Path

import gguf
import numpy as np
import pytest

from bench import configs, converted_gguf, llama, llama_peer, random_gguf
from bench.models import Model
from bench.work import Work
from family_cases import CASES

SMALL = {"vocab_size": 512, "num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 64}
SMALL |= {"linear_num_key_heads": 2, "linear_num_value_heads": 2}


def types(path: Path) -> dict[str, str]:
    return {tensor.name: tensor.tensor_type.name for tensor in gguf.GGUFReader(path).tensors}


@pytest.mark.parametrize("mix", ["Q8_0", "Q4_0", "Q4_K_M"])
@pytest.mark.parametrize(
    ("shape", "hidden"),
    [("qwen3-0.6b", 256), ("smollm2-135m", 96), ("llama-3.1-8b", 256), ("qwen3.5-0.8b", 256), ("qwen3-30b-a3b", 256)],
)
def test_type_mix_is_llama_cpps(tmp_path: Path, shape: str, hidden: int, mix: str) -> None:
    config = Model(shape, mix).config | SMALL | {"hidden_size": hidden, "intermediate_size": 256}
    if "num_experts" in config:
        config |= {"num_experts": 12, "moe_intermediate_size": 256, "num_hidden_layers": 16}
    random_gguf.write(tmp_path / "ours.gguf", config, mix)
    random_gguf.write(tmp_path / "f16.gguf", config, "F16")
    llama.quantize(tmp_path / "f16.gguf", tmp_path / "theirs.gguf", mix)
    assert types(tmp_path / "ours.gguf") == types(tmp_path / "theirs.gguf")
    assert 0.5 < llama.logits(tmp_path / "ours.gguf", range(8), llama.Settings(), threads=1).std() < 2


def test_the_converter_lists_another_familys_tensors(tmp_path: Path, llama_cpp_source: Path) -> None:
    converted_gguf.write(tmp_path / "model.gguf", CASES["gpt_oss"].config, "MXFP4_MOE", llama_cpp_source)
    written = types(tmp_path / "model.gguf")
    assert [written[f"blk.0.{name}.weight"] for name in ("ffn_up_exps", "attn_q", "ffn_gate_inp")] == [
        "MXFP4",
        "Q8_0",
        "F32",
    ]
    assert 0.5 < llama.logits(tmp_path / "model.gguf", range(8), llama.Settings(), threads=1).std() < 2


@pytest.mark.parametrize("depth", [0, 5])
@pytest.mark.parametrize("shape", ["qwen3-0.6b", "qwen3.5-0.8b"])
def test_llama_cpp_can_repeat_its_work(tmp_path: Path, shape: str, depth: int) -> None:
    """It refuses a step at positions that its cache already holds."""
    config = Model(shape, "Q8_0").config | SMALL | {"hidden_size": 64, "intermediate_size": 64, "num_hidden_layers": 4}
    random_gguf.write(tmp_path / "model.gguf", config, "Q8_0")
    work = Work(prompt=3, generate=2, depth=depth, batch=2)
    with llama.load(tmp_path / "model.gguf", llama.Settings(), work.positions, work.batch, 1) as context:
        runner = llama_peer.Runner(context, work)
        assert all(runner.rate(phase) > 0 for phase in ("prompt", "decode", "decode"))


@pytest.mark.parametrize("type_name", random_gguf.TYPES)
def test_blocks_are_centred_and_scaled(type_name: str) -> None:
    blocks = random_gguf.random_blocks(type_name, 0.03, np.random.default_rng(1))
    values = gguf.dequantize(blocks, gguf.GGMLQuantizationType[type_name])
    assert abs(values.mean()) < 0.003
    assert values.std() == pytest.approx(0.03, rel=0.1)


@pytest.mark.parametrize(
    ("shape", "cut", "layers"),
    [("llama-3.1-8b", 8, 4), ("granite-4.0-h-350m", 8, 11), ("nemotron-3-nano-4b", 8, 13), ("deepseek-v3.1", 32, 4)],
)
def test_a_cut_keeps_each_kind_of_layer(shape: str, cut: int, layers: int) -> None:
    whole, config = configs.read(shape), configs.read(shape, cut)
    assert config["num_hidden_layers"] == layers
    assert config["vocab_size"] / whole["vocab_size"] == pytest.approx(layers / whole["num_hidden_layers"], rel=0.02)
    assert all(set(config[key]) == set(whole[key]) for key in configs.BY_LAYER if key in whole)
