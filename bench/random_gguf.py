"""GGUF files of a real model's shape and type mix, made of random blocks with no quantizing."""

import itertools
import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import gguf
import numpy as np
from numpy.typing import NDArray

from .configs import Config

Bytes = NDArray[np.uint8]

# Where a block keeps its f16 scale and, if it has one, its f16 minimum.
SCALE_OFFSETS = {
    **dict.fromkeys(["Q8_0", "Q4_0", "Q5_0", "IQ4_NL", "IQ4_XS"], (0,)),
    **dict.fromkeys(["Q4_1", "Q5_1", "Q4_K", "Q5_K"], (0, 2)),
    **dict.fromkeys(["IQ1_S", "IQ2_XXS", "IQ2_XS", "IQ2_S", "IQ3_XXS", "IQ3_S"], (0,)),
    "Q2_K": (80, 82),
    "Q3_K": (108,),
    "Q6_K": (208,),
}
TYPES = ["F32", "F16", "BF16", *SCALE_OFFSETS, "IQ1_M", "MXFP4", "NVFP4"]
MIXES = ["Q4_0", "Q4_K_M", "MXFP4_MOE"]
# What llama.cpp takes instead when a row is not whole blocks of 256.
NARROW = {"Q4_K": "Q5_0", "Q6_K": "Q8_0"}
SUFFIXES = {"ssm_a": "", "ssm_dt": ".bias"}
# The families whose tensors this file lists itself. converted_gguf.py has llama.cpp's converter list any other's.
ARCHITECTURES = {"llama": "llama", "qwen3": "qwen3", "qwen3_moe": "qwen3moe", "qwen3_5_text": "qwen35"}
# A tensor repeats this many blocks. It is prime, so that rows do not.
DISTINCT_BLOCKS = 8191
WRITE_BYTES = 1 << 22


@dataclass(frozen=True)
class Tensor:
    name: str
    shape: tuple[int, ...]
    type: str

    @property
    def size(self) -> int:
        block, block_bytes = gguf.GGML_QUANT_SIZES[gguf.GGMLQuantizationType[self.type]]
        return int(math.prod(self.shape) // block * block_bytes)


def ffn_shapes(config: Config) -> dict[str, tuple[int, ...]]:
    hidden, inner = (
        config["hidden_size"],
        config["moe_intermediate_size" if "num_experts" in config else "intermediate_size"],
    )
    dense: dict[str, tuple[int, ...]] = {
        "ffn_gate": (inner, hidden),
        "ffn_up": (inner, hidden),
        "ffn_down": (hidden, inner),
    }
    if not (experts := config.get("num_experts")):
        return dense
    return {"ffn_gate_inp": (experts, hidden)} | {f"{name}_exps": (experts, *shape) for name, shape in dense.items()}


def attends(config: Config, layer: int) -> bool:
    return bool((layer + 1) % config.get("full_attention_interval", 1) == 0)


def delta_shapes(config: Config) -> dict[str, tuple[int, ...]]:
    hidden, heads, head = config["hidden_size"], config["linear_num_value_heads"], config["linear_value_head_dim"]
    channels = 2 * config["linear_num_key_heads"] * config["linear_key_head_dim"] + heads * head
    return {
        "attn_qkv_gate": (channels + heads * head, hidden),
        "ssm_beta_alpha": (2 * heads, hidden),
        "ssm_conv1d": (channels, config["linear_conv_kernel_dim"]),
        "ssm_a": (heads,),
        "ssm_dt": (heads,),
        "ssm_norm": (head,),
        "ssm_out": (hidden, heads * head),
    }


def shapes(config: Config) -> Iterator[tuple[str, tuple[int, ...]]]:
    hidden, head = config["hidden_size"], config["head_dim"]
    queries, keys = config["num_attention_heads"] * head, config["num_key_value_heads"] * head
    yield "token_embd", (config["vocab_size"], hidden)
    hybrid = "full_attention_interval" in config
    attention: dict[str, tuple[int, ...]] = {
        "attn_q": (2 * queries if hybrid else queries, hidden),
        "attn_k": (keys, hidden),
        "attn_v": (keys, hidden),
        **({"attn_q_norm": (head,), "attn_k_norm": (head,)} if config["model_type"].startswith("qwen3") else {}),
        "attn_output": (hidden, queries),
    }
    ffn = {"post_attention_norm" if hybrid else "ffn_norm": (hidden,), **ffn_shapes(config)}
    for layer in range(config["num_hidden_layers"]):
        block = {"attn_norm": (hidden,), **(attention if attends(config, layer) else delta_shapes(config)), **ffn}
        yield from ((f"blk.{layer}.{name}", shape) for name, shape in block.items())
    yield "output_norm", (hidden,)
    if not config["tie_word_embeddings"]:
        yield "output", (config["vocab_size"], hidden)


def mixed_type(config: Config, mix: str, name: str) -> str:
    """The type that one of llama.cpp's MIXES wants for a matrix."""
    if mix == "MXFP4_MOE":
        return "MXFP4" if name.endswith("_exps") else "Q8_0"
    if name == ("token_embd" if config["tie_word_embeddings"] else "output"):
        return "Q6_K"
    if mix == "Q4_K_M" and name.endswith(("attn_v", "attn_qkv_gate", "ffn_down", "ffn_down_exps")):
        layer, layers = int(name.split(".")[1]), config["num_hidden_layers"]
        if not layers // 8 <= layer < 7 * layers // 8 or (layer - layers // 8) % 3 == 2:
            return "Q6_K"
    return mix.removesuffix("_M")


def matrix_type(config: Config, mix: str, name: str, columns: int) -> str:
    """`mix` is one of MIXES, or any other of TYPES for every matrix."""
    wanted = mixed_type(config, mix, name) if mix in MIXES else mix
    return NARROW.get(wanted, wanted) if columns % 256 else wanted


def tensors(config: Config, mix: str) -> list[Tensor]:
    def choose(name: str, shape: tuple[int, ...]) -> str:
        is_exact = len(shape) == 1 or name.endswith(("ffn_gate_inp", "ssm_conv1d"))
        return "F32" if is_exact else matrix_type(config, mix, name, shape[-1])

    return [
        Tensor(name + SUFFIXES.get(name.split(".")[-1], ".weight"), shape, choose(name, shape))
        for name, shape in shapes(config)
    ]


def set_small_scales(blocks: Bytes, type_name: str, deviation: float, generator: np.random.Generator) -> None:
    """For the types that keep no f16 in one piece. FP4's levels have a deviation of 5.85, and IQ1_M's values of 7.2."""
    if type_name == "IQ1_M":
        scale = int(np.array(deviation / 7.2, np.float16).view(np.uint16))
        blocks[:, 49::2] = blocks[:, 49::2] & 15 | np.array([scale >> 4 * i << 4 & 255 for i in range(4)], np.uint8)
    elif type_name == "NVFP4":
        blocks[:, :4] = gguf.quants.NVFP4.fp32_to_ue4m3(
            deviation / 2.925 * generator.uniform(0.8, 1.2, (len(blocks), 4))
        )
    else:
        exponent = math.floor(math.log2(deviation / 5.85))
        doubled = ((deviation / 5.85 / 2**exponent) ** 2 - 1) / 3
        blocks[:, 0] = 128 + exponent + (generator.random(len(blocks)) < doubled)


def random_blocks(type_name: str, deviation: float, generator: np.random.Generator) -> Bytes:
    """Blocks whose weights have mean 0 and about that standard deviation, so activations stay in their usual range."""
    kind = gguf.GGMLQuantizationType[type_name]
    if type_name in ("F32", "F16", "BF16"):
        values = deviation * generator.standard_normal(DISTINCT_BLOCKS, np.float32)
        return np.asarray(gguf.quantize(values, kind)).view(np.uint8)

    blocks = generator.integers(256, size=(DISTINCT_BLOCKS, gguf.GGML_QUANT_SIZES[kind][1]), dtype=np.uint8)
    if type_name not in SCALE_OFFSETS:
        set_small_scales(blocks, type_name, deviation, generator)
        return blocks.ravel()

    offsets = SCALE_OFFSETS[type_name]
    if type_name == "Q8_0":
        blocks[blocks == 0x80] = 0  # No quantizer writes -128.

    def sample_with(*scales: float) -> Any:
        for offset, scale in zip(offsets, scales, strict=True):
            blocks[:, offset : offset + 2] = np.array([scale], np.float16).view(np.uint8)
        return gguf.dequantize(blocks[:256], kind)

    if len(offsets) == 2:
        minimum = -sample_with(1, 0).mean() / sample_with(0, 1).mean()
        scale = deviation / sample_with(1, minimum).std()
        sample_with(scale, scale * minimum)
    else:
        sample_with(deviation / sample_with(1).std())
        blocks[::2, offsets[0] + 1] ^= 0x80  # Scales of both signs centre the codes, which are not symmetric.
    return blocks.ravel()


def add_dimensions(writer: Any, config: Config) -> None:
    """RoPE scaling costs no time, and is left out."""
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_key_length(config["head_dim"])
    writer.add_value_length(config["head_dim"])
    writer.add_rope_dimension_count(int(config["head_dim"] * config.get("partial_rotary_factor", 1)))
    writer.add_rope_freq_base(config["rope_theta"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_vocab_size(config["vocab_size"])
    if "full_attention_interval" in config:
        writer.add_full_attention_interval(config["full_attention_interval"])
        writer.add_rope_dimension_sections([11, 11, 10, 0])
        writer.add_ssm_conv_kernel(config["linear_conv_kernel_dim"])
        writer.add_ssm_state_size(config["linear_key_head_dim"])
        writer.add_ssm_group_count(config["linear_num_key_heads"])
        writer.add_ssm_time_step_rank(config["linear_num_value_heads"])
        writer.add_ssm_inner_size(config["linear_num_value_heads"] * config["linear_value_head_dim"])
    if "num_experts" in config:
        writer.add_expert_count(config["num_experts"])
        writer.add_expert_used_count(config["num_experts_per_tok"])
        writer.add_expert_feed_forward_length(config["moe_intermediate_size"])


def add_tokenizer(writer: Any, size: int) -> None:
    """Byte-level BPE of the full size, which costs a real one's memory: bytes, their pairs, triples and an end."""
    visible = [byte for byte in range(256) if chr(byte).isprintable() and byte != 0x20]
    alphabet = [*map(chr, visible), *(chr(256 + i) for i in range(256 - len(visible)))]
    longer = itertools.chain(itertools.product(alphabet, repeat=2), itertools.product(alphabet, repeat=3))
    merged = ["".join(letters) for letters in itertools.islice(longer, size - 257)]
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("gpt-2")
    writer.add_token_list([*alphabet, *merged, "<|endoftext|>"])
    writer.add_token_types([gguf.TokenType.NORMAL] * (size - 1) + [gguf.TokenType.CONTROL])
    writer.add_token_merges([f"{piece[:-1]} {piece[-1]}" for piece in merged])
    writer.add_bos_token_id(size - 1)
    writer.add_eos_token_id(size - 1)
    writer.add_pad_token_id(size - 1)


def file_type(mix: str) -> int:
    """A K-quant for every matrix is nearest to llama.cpp's small mix."""
    names = ("ALL_" + mix, "MOSTLY_" + mix, f"MOSTLY_{mix}_S", f"MOSTLY_{mix}_MOE")
    return next(int(gguf.LlamaFileType[name]) for name in names if name in gguf.LlamaFileType.__members__)


def pattern(tensor: Tensor, has_experts: bool, generator: np.random.Generator) -> Bytes:
    """The bytes that a tensor repeats."""
    if tensor.name.endswith("ssm_a"):
        return (-generator.uniform(0.01, 0.5, tensor.shape)).astype(np.float32).ravel().view(np.uint8)
    if len(tensor.shape) > 1 and not tensor.name.endswith(".bias"):
        return random_blocks(tensor.type, tensor.shape[-1] ** -0.5, generator)
    # At full strength random attention and biases make tokens alike, and all would choose the same experts.
    is_weak = has_experts and "ssm_dt" not in tensor.name and tensor.name.endswith(("attn_norm.weight", ".bias"))
    size = 1e-4 if "exp_probs_b" in tensor.name else 0.02 if is_weak else 1
    return (size * generator.uniform(0.5, 1.5, tensor.shape)).astype(np.float32).ravel().view(np.uint8)


def write_tensors(writer: Any, listed: Iterable[Tensor]) -> None:
    """Ends a file that has its metadata. No tensor is ever held whole, so this is as fast as the disk."""
    listed = list(listed)
    for tensor in listed:
        kind = gguf.GGMLQuantizationType[tensor.type]
        writer.add_tensor_info(tensor.name, tensor.shape, np.dtype(np.float32), tensor.size, kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_ti_data_to_file()

    generator = np.random.default_rng(1)
    has_experts = any("_exps" in tensor.name for tensor in listed)
    (file,) = writer.fout
    writer.write_padding(file, file.tell())
    for tensor in listed:
        repeated = pattern(tensor, has_experts, generator)
        piece = np.tile(repeated, 1 + min(tensor.size, WRITE_BYTES) // len(repeated)).data
        file.writelines(piece[: tensor.size - at] for at in range(0, tensor.size, len(piece)))
        writer.write_padding(file, tensor.size)
    writer.close()


def write(path: Path, config: Config, mix: str) -> None:
    writer = gguf.GGUFWriter(path, ARCHITECTURES[config["model_type"]])
    writer.add_file_type(file_type(mix))
    add_dimensions(writer, config)
    add_tokenizer(writer, config["vocab_size"])
    write_tensors(writer, tensors(config, mix))
