"""FP8 matmuls beside PyTorch's scaled matmul: how far each is from float32 on the same weights."""

import json
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file
from test_models import CONFIGS, POSITIONS, errors, write_model

from harness import BUILD, Program
from tiny_models import stored_tensors

BLOCK, VOCABULARY = 128, 1024
# In a whole model the two sides' inputs round to other codes, so the ratio of their errors varies from text to
# text, by about a third of the difference that is to be judged.
TEXTS = 16
FEW_KERNELS = ("--device", "cuda", "--context", 512, "--chunk", 32, "--draft", "none")  # Every chunk has the same bits.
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
    largest = blocks.abs().amax(dim=(1, 3), keepdim=True)
    codes, scales = (blocks * (torch.full_like(largest, 448) / largest)).to(torch.float8_e4m3fn), largest / 448
    return codes.reshape(matrix.shape), scales[:, 0, :, 0].contiguous(), (codes.float() * scales).reshape(matrix.shape)


def scaled_matmul(x: Any, codes: Any, scales: Any, kind: str) -> Any:
    """The input has a scale for each row, or beside block scales for each block of it."""
    x_codes, x_scales, _ = quantize(x[0].bfloat16(), 1, BLOCK if kind == "block" else x.shape[-1])
    if kind == "block":
        x_scales = x_scales.T.contiguous().T
    else:
        scales = scales.expand(len(codes), 1).contiguous()
    return torch._scaled_mm(x_codes, codes.T, x_scales, scales.T, out_dtype=torch.bfloat16)[None]


def compare(kerf: Program, folder: Path, name: str, kind: str, is_whole: bool) -> float:
    """kerf's error over PyTorch's. Unless `is_whole`, the layers add nothing and only the head is FP8."""
    config = CONFIGS[name] | {"vocab_size": VOCABULARY, "tie_word_embeddings": False}
    model = write_model(folder, config)
    weights, forwards = load_file(folder / "model.safetensors"), {}
    for key, module in model.named_modules():
        if key.endswith(("o_proj", "down_proj")) and not is_whole:
            module.weight.zero_()
            weights[f"{key}.weight"] = torch.zeros_like(weights[f"{key}.weight"])
        if key.endswith("_proj" if is_whole else "lm_head"):
            rows, columns = module.weight.shape
            size = {"tensor": (rows, columns), "channel": (1, columns), "block": (BLOCK, BLOCK)}[kind]
            codes, scales, values = quantize(module.weight, *size)
            module.weight.copy_(values)
            weights[f"{key}.weight"] = codes.cpu()
            weights[f"{key}.weight_scale{'_inv' * (kind == 'block')}"] = scales.cpu()
            forwards[module] = partial(scaled_matmul, codes=codes, scales=scales, kind=kind)
    save_file(weights, folder / "quantized", {"format": "pt"})
    (folder / "quantized").replace(folder / "model.safetensors")
    (folder / "config.json").write_text(json.dumps(config | {"quantization_config": SETTINGS[kind]}))

    others = np.random.default_rng(0).integers(VOCABULARY, size=(TEXTS - 1 if is_whole else 0, POSITIONS))
    texts = [list(range(POSITIONS)), *others.tolist()]

    def logits_of(ids: list[int]) -> Any:
        return model(torch.tensor([ids], device="cuda")).logits[0].float().cpu().numpy()

    expected = [logits_of(ids) for ids in texts]
    for _, parameter in stored_tensors(model) if is_whole else ():
        parameter.data = parameter.data.bfloat16()
    for module, forward in forwards.items():
        module.forward = forward
    theirs = np.array([errors(logits_of(ids), right).mean() for ids, right in zip(texts, expected, strict=True)])

    def our_error(i: int) -> float:
        file = folder / f"logits{i}"
        kerf("score", folder, "--ids", "--logits", file, *FEW_KERNELS, stdin=json.dumps(texts[i]))
        return float(errors(np.fromfile(file, np.float32).reshape(POSITIONS, VOCABULARY), expected[i]).mean())

    assert "/e4m3_" in kerf("plan", folder, "--device", "cuda", "--json")
    with ThreadPoolExecutor(2) as pool:  # The first run compiles the kernels.
        ours = np.array([our_error(0), *pool.map(our_error, range(1, len(texts)))])
    print(
        f"{name}, {kind} scales, {'all layers' if is_whole else 'one matmul'}: kerf {ours.mean():.6f}, "
        f"PyTorch {theirs.mean():.6f}; by text, the ratios are {(ours / theirs).round(3).tolist()}"
    )
    assert np.isfinite(ours).all()
    return float(ours.mean() / theirs.mean())


on_hopper = pytest.mark.skipif(torch.cuda.get_device_capability() != (9, 0), reason="only Hopper rounds inputs to FP8")


@on_hopper
@pytest.mark.parametrize(("name", "kind"), [("llama-3.1-8b", "channel"), *(("qwen3-0.6b", kind) for kind in SETTINGS)])
def test_a_matmul_is_as_near_as_pytorchs(kerf: Program, tmp_path: Path, name: str, kind: str) -> None:
    """Both round the same input to the same codes, so their sums decide."""
    assert compare(kerf, tmp_path, name, kind, is_whole=False) <= 1


@on_hopper
@pytest.mark.parametrize("kind", SETTINGS)
def test_a_model_is_as_near_as_pytorchs(kerf: Program, tmp_path: Path, kind: str) -> None:
    assert compare(kerf, tmp_path, "qwen3-0.6b", kind, is_whole=True) <= 1


@pytest.mark.parametrize("name", ["qwen3-0.6b", "qwen3_moe-30b-a3b"])
def test_check_finds_equal_bytes(kerf: Program, tmp_path: Path, name: str) -> None:
    (tmp_path / "config.json").write_text(json.dumps(CONFIGS[name]))
    assert kerf.json("check", tmp_path, "--device", "cuda", "--quant", "fp8")["identical"]
