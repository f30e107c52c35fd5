"""With FP8 weights, logits are no further from float32 on those weights than with PyTorch's scaled matmul."""

import json
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file

from family_cases import VOCABULARY, tokens
from harness import BUILD, Program
from test_models import CONFIGS, POSITIONS, errors, write_model
from tiny_models import stored_tensors

BLOCK = 128
SETTINGS = {
    "tensor": {"quant_method": "fp8"},
    "channel": {"quant_method": "fbgemm_fp8"},
    "block": {"quant_method": "fp8", "weight_block_size": [BLOCK, BLOCK]},
}


@pytest.fixture(scope="module")
def kerf(tmp_path_factory: pytest.TempPathFactory) -> Program:
    return Program(BUILD / "kerf", tmp_path_factory.mktemp("cache"))


def quantize(matrix: Any, rows: int, columns: int) -> tuple[Any, Any, Any]:
    """The codes, a scale for each block of that size, and the values that they stand for."""
    blocks = matrix.float().unflatten(1, (-1, columns)).unflatten(0, (-1, rows))
    scales = blocks.abs().amax(dim=(1, 3), keepdim=True) / 448
    codes = (blocks / scales).to(torch.float8_e4m3fn)
    return codes.reshape(matrix.shape), scales[:, 0, :, 0].contiguous(), (codes.float() * scales).reshape(matrix.shape)


def scaled_matmul(x: Any, codes: Any, scales: Any, kind: str) -> Any:
    """The input gets the finest scales that PyTorch takes beside the weights'."""
    x_codes, x_scales, _ = quantize(x[0], 1, BLOCK if kind == "block" else x.shape[-1])
    if kind == "block":
        x_scales = x_scales.T.contiguous().T
    else:
        scales = scales.expand(len(codes), 1).contiguous()
    return torch._scaled_mm(x_codes, codes.T, x_scales, scales.T, out_dtype=torch.bfloat16)[None]


@pytest.mark.skipif(torch.cuda.get_device_capability() != (9, 0), reason="PyTorch has block scales only on Hopper")
@pytest.mark.parametrize(("name", "kind"), [("llama-3.1-8b", "channel"), *(("qwen3-0.6b", kind) for kind in SETTINGS)])
def test_logits_are_as_near_as_scaled_matmuls(kerf: Program, tmp_path: Path, name: str, kind: str) -> None:
    model = write_model(tmp_path, CONFIGS[name])
    weights, forwards = load_file(tmp_path / "model.safetensors"), {}
    for key, module in model.named_modules():
        if key.endswith("_proj"):
            rows, columns = module.weight.shape
            size = {"tensor": (rows, columns), "channel": (1, columns), "block": (BLOCK, BLOCK)}[kind]
            codes, scales, values = quantize(module.weight, *size)
            module.weight.copy_(values)
            weights[f"{key}.weight"] = codes.cpu()
            weights[f"{key}.weight_scale{'_inv' * (kind == 'block')}"] = scales.cpu()
            forwards[module] = partial(scaled_matmul, codes=codes, scales=scales, kind=kind)
    save_file(weights, tmp_path / "model.safetensors", {"format": "pt"})
    (tmp_path / "config.json").write_text(json.dumps(CONFIGS[name] | {"quantization_config": SETTINGS[kind]}))

    ids = tokens(POSITIONS)
    expected = model(torch.tensor([ids], device="cuda")).logits[0].cpu().numpy()
    for _, parameter in stored_tensors(model):
        parameter.data = parameter.data.bfloat16()
    for module, forward in forwards.items():
        module.forward = forward
    theirs = errors(model(torch.tensor([ids], device="cuda")).logits[0].float().cpu().numpy(), expected)

    assert '"e4m3_' in kerf("plan", tmp_path, "--device", "cuda", "--json")
    file = tmp_path / "logits"
    kerf("score", tmp_path, "--ids", "--logits", file, "--device", "cuda", stdin=json.dumps(ids))
    ours = errors(np.fromfile(file, np.float32).reshape(POSITIONS, VOCABULARY), expected)
    print(f"{name}, {kind} scales: kerf {ours.mean():.4f}, PyTorch {theirs.mean():.4f}")
    assert ours.mean() <= theirs.mean()


@pytest.mark.parametrize("name", ["qwen3-0.6b", "qwen3_moe-30b-a3b"])
def test_check_finds_equal_bytes(kerf: Program, tmp_path: Path, name: str) -> None:
    (tmp_path / "config.json").write_text(json.dumps(CONFIGS[name]))
    assert kerf.json("check", tmp_path, "--device", "cuda", "--quant", "fp8")["identical"]
