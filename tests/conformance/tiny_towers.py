"""Writes each of tower_cases.py's models, a prompt with images, its logits from transformers, and its GGUF files."""

import json
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from numpy.typing import NDArray
from safetensors.torch import save_file

from family_cases import VOCABULARY
from harness import convert_to_gguf
from tiny_models import random_weight, stored_gain, stored_tensors, write_tokenizer
from tower_cases import CASES, END_TOKEN, IMAGE_TOKEN, START_TOKEN, Case

FIRST_TEXT, LATER_TEXT = 100, 21  # The first image then crosses position 128, where attention's first segment ends.


def value_of(model_type: str, name: str, shape: tuple[int, ...]) -> Any:
    if name.endswith(("_min", "_max")):
        return (1.5 + 0.1 * random_weight(name, (1,))[0]) * (-1 if name.endswith("_min") else 1)
    if "patch_embed" in name and len(shape) > 3:
        return random_weight(name, (shape[0], int(np.prod(shape[1:])))).reshape(shape)
    values = random_weight(name, shape)
    if "pos_embed" in name or "position_embedding" in name:
        return values * shape[-1] ** 0.5
    if "input_projection_weight" in name:
        return values.half().float()  # llama.cpp's converter always writes it as f16.
    return values if "visual" in name else stored_gain(model_type, name, values)


def write_prompt(file: Path, case: Case, pictures: list[NDArray[np.uint8]]) -> list[int]:
    vision, random = case.config["vision_config"], np.random.default_rng(1)
    patch = vision["patch_size"]
    merge = 3 if case.config["model_type"] == "gemma4" else 2
    ids: list[int] = random.integers(8, VOCABULARY, FIRST_TEXT + 20).tolist()
    views = b""
    for picture in pictures:
        rows, columns = picture.shape[0] // patch, picture.shape[1] // patch
        views += np.array([len(ids) + 1, rows, columns], np.uint32).tobytes() + picture.tobytes()
        ids += [START_TOKEN, *[IMAGE_TOKEN] * (rows * columns // merge**2), END_TOKEN]
        ids += random.integers(8, VOCABULARY, LATER_TEXT).tolist()
    file.write_bytes(np.array([len(ids), *ids], np.uint32).tobytes() + views)
    return ids


def write_case(folder: Path, case: Case) -> None:
    folder.mkdir(parents=True)
    model_type = case.config["model_type"]
    (folder / "config.json").write_text(json.dumps(case.config))
    config = transformers.AutoConfig.from_pretrained(folder)
    model = transformers.AutoModelForImageTextToText.from_config(config, attn_implementation="eager").eval()
    (folder / "config.json").write_text(json.dumps(case.config | {"architectures": [type(model).__name__]}))
    write_tokenizer(folder)
    processor = getattr(transformers, case.processor)(**case.settings)
    processor.save_pretrained(folder)

    pictures = [np.random.default_rng(i).integers(0, 256, (*size, 3), np.uint8) for i, size in enumerate(case.sizes)]
    ids = torch.tensor([write_prompt(folder.with_suffix(".prompt"), case, pictures)])
    inputs = dict(processor([pictures] if model_type == "idefics3" else pictures, return_tensors="pt"))
    inputs = {name: value for name, value in inputs.items() if not name.startswith("num_")}
    if model_type != "idefics3":
        inputs["token_type_ids" if model_type == "gemma3" else "mm_token_type_ids"] = (ids == IMAGE_TOKEN).long()
    weights = {}
    with torch.no_grad():
        for name, parameter in stored_tensors(model):
            parameter.copy_(value_of(model_type, name, parameter.shape))
            is_transposed = model_type == "qwen3_vl_moe" and ".experts." in name
            weights[name] = (parameter.transpose(1, 2) if is_transposed else parameter).detach().contiguous()
        np.save(folder.with_suffix(".npy"), model(ids, **inputs).logits[0].numpy())
    if model_type == "gemma3":  # The published files have the names of earlier versions of transformers.
        names = {
            "model.language_model.": "language_model.model.",
            "model.vision_tower.": "vision_tower.vision_model.",
            "model.multi_modal": "multi_modal",
        }
        weights = {
            next(name.replace(old, new) for old, new in names.items() if name.startswith(old)): values
            for name, values in weights.items()
        }
    save_file(weights, folder / "model.safetensors", {"format": "pt"})


def write_all(root: Path, llama_cpp_source: Path) -> None:
    """Writes NAME/, NAME.prompt, NAME.npy, NAME.gguf and mmproj-NAME.gguf for each case."""
    torch.set_num_threads(1)
    for name, case in CASES.items():
        write_case(root / name, case)
    names = [name for name, case in CASES.items() if case.gguf]
    jobs = [(root / name, "f32", root / f"{start}{name}.gguf") for name in names for start in ("", "mmproj-")]
    convert_to_gguf(llama_cpp_source, jobs)
