"""Tiny random models with a vision tower give transformers' logits from both formats, on prompts with two images."""

import json
import shutil
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pytest
from gguf import GGUFReader, GGUFWriter
from safetensors.numpy import load_file, save_file

from family_cases import VOCABULARY
from harness import Program, Tool, cached_models
from logits import TOLERANCE, Logits, assert_close
from tower_cases import CASES

Score = Callable[[Path, str], Logits]


@pytest.fixture(scope="module")
def root(llama_cpp_source: Path) -> Path:
    def write(target: Path) -> None:
        import tiny_towers  # Importing transformers takes longer than a cached run of this file.

        tiny_towers.write_all(target, llama_cpp_source)

    return cached_models("towers", write, "tower_cases.py", "tiny_towers.py")


@pytest.fixture
def score(tool: Tool, root: Path, tmp_path: Path) -> Score:
    """score(MODEL, CASE) is the model's logits for that case's prompt."""

    def run(model: Path, name: str) -> Logits:
        tool("tower")(model, "cpu", root / f"{name}.prompt", tmp_path / "logits")
        return np.fromfile(tmp_path / "logits", np.float32).reshape(-1, VOCABULARY)

    return run


@pytest.mark.parametrize("name", CASES)
def test_safetensors_matches_transformers(root: Path, score: Score, name: str) -> None:
    assert_close(score(root / name, name), np.load(root / f"{name}.npy"), TOLERANCE["f32"])


@pytest.mark.parametrize("name", [name for name, case in CASES.items() if case.gguf])
def test_gguf_finds_its_mmproj_and_matches_transformers(root: Path, score: Score, name: str) -> None:
    assert_close(score(root / f"{name}.gguf", name), np.load(root / f"{name}.npy"), TOLERANCE["f32"])


@pytest.mark.parametrize("width", [32, 64, 96], ids=["square gate_up", "square down", "neither"])
def test_experts_are_read_either_way_round(root: Path, score: Score, tmp_path: Path, width: int) -> None:
    def logits(axes: tuple[int, int, int]) -> bytes:
        folder = shutil.copytree(root / "qwen3_vl_moe", tmp_path / str(axes[1]))
        config, weights = json.loads((folder / "config.json").read_text()), load_file(folder / "model.safetensors")
        config["text_config"]["moe_intermediate_size"] = width
        for name in (name for name in weights if ".experts." in name):
            kept = weights[name][:, :, : 2 * width] if "gate_up" in name else weights[name][:, :width]
            weights[name] = kept.transpose(axes).copy()
        (folder / "config.json").write_text(json.dumps(config))
        save_file(weights, folder / "model.safetensors")
        return score(folder, "qwen3_vl_moe").tobytes()

    assert logits((0, 1, 2)) == logits((0, 2, 1))


def test_early_mmproj_with_swapped_names(root: Path, score: Score, tmp_path: Path) -> None:
    reader, writer = GGUFReader(root / "mmproj-idefics3.gguf"), GGUFWriter(tmp_path / "mmproj-model-f32.gguf", "clip")
    for field in reader.fields.values():
        if field.name.startswith("clip."):
            writer.add_key_value(field.name, field.contents(), *field.types[:2])
    for tensor in reader.tensors:
        old, new = ("ffn_up", "ffn_down") if "ffn_up" in tensor.name else ("ffn_down", "ffn_up")
        writer.add_tensor(tensor.name.replace(old, new), tensor.data)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    model = Path(shutil.copy(root / "idefics3.gguf", tmp_path))
    assert score(model, "idefics3").tobytes() == score(root / "idefics3.gguf", "idefics3").tobytes()


def test_the_mmproj_is_part_of_the_digest(kerf: Program, root: Path, tmp_path: Path) -> None:
    def digest(model: Path, *flags: object) -> str:
        found: str = kerf.json("run", model, "--raw", "-p", "a", "-n", 1, "--device", "cpu", *flags)["model_digest"]
        return found

    alone = Path(shutil.copy(root / "qwen3_vl.gguf", tmp_path))
    shutil.copy(root / "mmproj-qwen3_vl_moe.gguf", tmp_path)  # It names another model.
    beside = digest(root / "qwen3_vl.gguf")
    assert digest(alone) == digest(root / "qwen3_vl.gguf", "--mmproj", "none") != beside
    assert digest(alone, "--mmproj", root / "mmproj-qwen3_vl.gguf") == beside
    assert digest(alone, "--mmproj", root / "mmproj-qwen3_vl_moe.gguf") not in (beside, digest(alone))
    assert "holds no vision tower" in kerf.refusal("run", alone, "-p", "a", "--mmproj", alone)
