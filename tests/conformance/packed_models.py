"""Writes a tiny model in each packed format, and beside it the floats that the format's own tool makes of it."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from compressed_tensors.compressors import BaseCompressor
from compressed_tensors.compressors.nvfp4.helpers import unpack_fp4_from_uint8
from compressed_tensors.entrypoints.convert.converters import AutoAWQConverter
from compressed_tensors.quantization import QuantizationConfig, QuantizationScheme, dequantize, preset_name_to_scheme
from compressed_tensors.quantization.utils import calculate_qparams, generate_gparam
from safetensors.torch import load_file, save_file
from transformers.integrations.mxfp4 import convert_moe_packed_tensors

from family_cases import CASES, QWEN3
from harness import convert_to_gguf
from tiny_models import write_case, write_tokenizer

CASE = QWEN3.vary(
    "wide", {"hidden_size": 256, "intermediate_size": 384, "head_dim": 64, "num_hidden_layers": 1}, positions=1
)
Tensors = dict[str, Any]

# By the name of compressed-tensors' preset.
FORMATS = {
    "W4A16": "pack-quantized",
    "W4A16_ASYM": "pack-quantized",
    "W8A16": "pack-quantized",
    "W8A8": "int-quantized",
    "FP8": "float-quantized",
    "FP8_DYNAMIC": "float-quantized",
    "FP8_BLOCK": "float-quantized",
    "NVFP4A16": "nvfp4-pack-quantized",
    "MXFP4A16": "mxfp4-pack-quantized",
}


def compress(weight: Any, scheme: Any, form: str) -> Tensors:
    args = scheme.weights
    rows, columns = weight.shape
    height, width = args.block_structure or (rows if args.strategy == "tensor" else 1, args.group_size or columns)
    groups = weight.unflatten(1, (-1, width)).unflatten(0, (-1, height))
    low, high = groups.amin(dim=(1, 3)), groups.amax(dim=(1, 3))
    if args.strategy == "tensor":
        low, high = low[0], high[0]
    state = {"weight": weight}
    if args.strategy == "tensor_group":
        state["weight_global_scale"] = generate_gparam(weight.min(), weight.max())
    state["weight_scale"], state["weight_zero_point"] = calculate_qparams(
        low, high, args, state.get("weight_global_scale")
    )
    return dict(BaseCompressor.get_value_from_registry(form).compress(state, scheme))


def decompress(state: Tensors, scheme: Any, form: str) -> Any:
    if form != "nvfp4-pack-quantized":
        return BaseCompressor.get_value_from_registry(form).decompress(state, scheme)["weight"].float()
    # Its compressor would round the values to bf16.
    rows, pairs = state["weight_packed"].shape
    levels = unpack_fp4_from_uint8(state["weight_packed"], rows, 2 * pairs, torch.float32)
    return dequantize(levels, state["weight_scale"].float(), None, scheme.weights, None, state["weight_global_scale"])


def random_words(*shape: int) -> Any:
    return torch.randint(-(2**31), 2**31, shape, dtype=torch.int32)


def awq(weight: Any) -> Tensors:
    rows, columns = weight.shape
    return {
        "qweight": random_words(columns, rows // 8),
        "qzeros": random_words(columns // 128, rows // 8),
        "scales": (0.005 + 0.01 * torch.rand(columns // 128, rows)),
    }


def dequantize_awq(state: Tensors) -> Any:
    converter = AutoAWQConverter()
    converted = converter.process({f"m.{key}": value for key, value in state.items()})
    (scheme,) = converter.update_config(None).config_groups.values()
    return decompress({key.removeprefix("m."): value for key, value in converted.items()}, scheme, "pack-quantized")


def gptq(weight: Any, settings: dict[str, Any]) -> Tensors:
    """Zero points lie near the middle, as real ones do. None is all ones, which tools read in different ways."""
    (rows, columns), bits, size = weight.shape, settings["bits"], settings["group_size"]
    noise, middle = (0x11111111, 0x66666666) if bits == 4 else (0x0F0F0F0F, 0x70707070)
    order = torch.randperm(columns) if settings["desc_act"] else torch.arange(columns)
    return {
        "qweight": random_words(columns * bits // 32, rows),
        "qzeros": random_words(columns // size, rows * bits // 32) & noise | middle,
        "scales": ((0.1 + 0.2 * torch.rand(columns // size, rows)) / 2**bits).half(),
        "g_idx": (order // size).int(),
    }


def modelopt(weight: Any) -> Tensors:
    """NVFP4 for the feed-forward matrices, and FP8 for attention."""
    if 384 not in weight.shape:
        scale = weight.abs().max() / 448
        return {"weight": (weight / scale).to(torch.float8_e4m3fn), "weight_scale": scale, "input_scale": scale * 2}
    state = compress(weight, preset_name_to_scheme("NVFP4A16", ["Linear"]), "nvfp4-pack-quantized")
    factor = 1 / state["weight_global_scale"][0]
    return {"weight": state["weight_packed"], "weight_scale": state["weight_scale"], "weight_scale_2": factor}


def dequantize_modelopt(state: Tensors) -> Any:
    if "weight_scale_2" not in state:
        return state["weight"].float() * state["weight_scale"]
    state = state | {"weight_packed": state["weight"], "weight_global_scale": 1 / state["weight_scale_2"]}
    return decompress(state, preset_name_to_scheme("NVFP4A16", ["Linear"]), "nvfp4-pack-quantized")


def write_model(folder: Path, tensors: Tensors, settings: dict[str, Any] | None, config: Any = CASE.config) -> None:
    folder.mkdir()
    write_tokenizer(folder)
    save_file({name: value.contiguous() for name, value in tensors.items()}, folder / "model.safetensors")
    (folder / "config.json").write_text(json.dumps(config | ({"quantization_config": settings} if settings else {})))


def write_pair(
    folder: Path, settings: dict[str, Any], pack: Callable[[Any], Tensors], unpack: Callable[[Tensors], Any] | None
) -> None:
    floats = load_file(folder.with_name("original") / "model.safetensors")
    packed = dict(floats)
    for name in [name for name in floats if name.endswith("_proj.weight")]:
        state = pack(packed.pop(name))
        packed |= {name.removesuffix("weight") + key: value for key, value in state.items()}
        if unpack:
            floats[name] = unpack(state)
    write_model(folder, packed, settings)
    if unpack:
        write_model(folder.with_name(f"{folder.name}-floats"), floats, None)


def write_compressed(folder: Path, form: str) -> None:
    scheme: QuantizationScheme = preset_name_to_scheme(folder.name, ["Linear"])
    config = QuantizationConfig(config_groups={"group_0": scheme}, format=form, quantization_status="compressed")
    settings = config.model_dump(mode="json")
    write_pair(folder, settings, lambda w: compress(w, scheme, form), lambda state: decompress(state, scheme, form))


def write_gptq(folder: Path, **settings: Any) -> tuple[Path, str, Path]:
    settings = {"quant_method": "gptq", "bits": 4, "group_size": 128, "sym": False, "desc_act": False} | settings
    write_pair(folder, settings, lambda weight: gptq(weight, settings), None)
    return folder, "f32", folder.with_name(f"{folder.name}-floats")


def write_gptq_experts(folder: Path) -> tuple[Path, str, Path]:
    """A token takes all three experts, in any order. The first layer's gate and up share an order, as real ones do."""
    sizes = {"hidden_size": 128, "moe_intermediate_size": 96, "num_experts": 3, "num_experts_per_tok": 3}
    case = CASES["qwen3_moe"].vary("gptq", sizes, positions=1)
    settings = {"quant_method": "gptq", "bits": 4, "group_size": 32, "sym": False, "desc_act": True}
    write_case(folder.with_name("original-experts"), case)
    packed = load_file(folder.with_name("original-experts") / "model.safetensors")
    for name in [name for name in packed if ".experts." in name]:
        packed |= {name.removesuffix("weight") + key: value for key, value in gptq(packed.pop(name), settings).items()}
    for name in [name for name in packed if "layers.0." in name and name.endswith("up_proj.g_idx")]:
        packed[name] = packed[name.replace("up_proj", "gate_proj")].clone()
    write_model(folder, packed, settings, case.config)
    return folder, "f32", folder.with_name(f"{folder.name}-floats")


def write_gpt_oss(folder: Path) -> tuple[Path, str, Path]:
    """Only the experts are packed. With two, a token takes both, so no near tie can hide behind rounding."""
    case = CASES["gpt_oss"].vary("mxfp4", {"num_local_experts": 2, "num_experts_per_tok": 2}, positions=1)
    twin = folder.with_name(f"{folder.name}-floats")
    write_case(twin, case)
    floats = load_file(twin / "model.safetensors")
    packed = dict(floats)
    for name in [name for name in floats if name.endswith("_proj")]:
        experts, columns, rows = packed.pop(name).shape
        blocks = torch.randint(256, (experts, rows, columns // 32, 16), dtype=torch.uint8)
        scales = torch.randint(119, 122, blocks.shape[:-1], dtype=torch.uint8)
        packed |= {f"{name}_blocks": blocks, f"{name}_scales": scales}
        floats[name] = convert_moe_packed_tensors(blocks, scales, dtype=torch.float32)
    save_file(floats, twin / "model.safetensors")
    write_model(folder, packed, {"quant_method": "mxfp4"}, case.config)
    return folder, "f32", folder.with_suffix(".gguf")


def write_all(root: Path, llama_cpp_source: Path) -> None:
    """Writes NAME and NAME-floats, each a folder or a GGUF file. llama.cpp's converter dequantizes GPTQ."""
    torch.set_num_threads(1)
    torch.manual_seed(1)
    write_case(root / "original", CASE)
    for name, form in FORMATS.items():
        write_compressed(root / name, form)
    write_pair(root / "awq", {"quant_method": "awq", "bits": 4, "version": "gemm"}, awq, dequantize_awq)
    write_pair(root / "modelopt", {"quant_method": "modelopt", "quant_algo": "NVFP4"}, modelopt, dequantize_modelopt)
    jobs = [
        write_gptq(root / "gptq"),
        write_gptq(root / "gptq_act_order", desc_act=True, group_size=32),
        write_gptq_experts(root / "gptq_act_order_experts"),
        write_gptq(root / "gptq_v2", bits=8, group_size=64, checkpoint_format="gptq_v2"),
        (root / "modelopt", "auto", root / "modelopt.gguf"),
        write_gpt_oss(root / "gpt_oss"),
    ]
    convert_to_gguf(llama_cpp_source, jobs)
