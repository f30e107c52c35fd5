"""kerf and huggingface_hub share one cache, and kerf opens the files that others write."""

import shutil
import sys
from pathlib import Path

import numpy as np
from gguf.gguf_writer import GGUFWriter
from huggingface_hub import hf_hub_download, scan_cache_dir
from safetensors import safe_open

from harness import SMOLLM2, Program, Tool, hub_files

NEEDED = {
    "config.json",
    "generation_config.json",
    "model.safetensors",
    "special_tokens_map.json",
    "tokenizer.json",
    "tokenizer_config.json",
}


def environment(cache: Path, offline: bool) -> dict[str, str]:
    return {"HF_HUB_CACHE": str(cache), "HF_HUB_OFFLINE": str(int(offline))}


def resolve(tool: Tool, model: str, cache: Path, offline: bool = False) -> tuple[Path, int]:
    """The model's local path and the number of its tensors."""
    path, tensors = tool("hub")(model, env=environment(cache, offline)).splitlines()
    return Path(path), int(tensors)


def blobs(cache: Path) -> dict[str, tuple[int, int]]:
    return {path.name: (path.stat().st_ino, path.stat().st_mtime_ns) for path in cache.glob("*/blobs/*")}


def test_kerf_completes_a_snapshot_that_python_then_reuses(tool: Tool, tmp_path: Path) -> None:
    config = Path(hf_hub_download(SMOLLM2, "config.json", cache_dir=tmp_path))
    from_python = blobs(tmp_path)
    snapshot, tensors = resolve(tool, SMOLLM2, tmp_path)
    from_both = blobs(tmp_path)
    assert snapshot == config.parent
    assert from_python.items() < from_both.items()
    assert {path.name for path in snapshot.iterdir()} == NEEDED
    with safe_open(snapshot / "model.safetensors", "np") as weights:
        assert tensors == len(weights.keys())

    assert hub_files(SMOLLM2, *NEEDED, cache_dir=tmp_path) == snapshot
    assert blobs(tmp_path) == from_both
    report = scan_cache_dir(tmp_path)
    assert not report.warnings
    assert [(repo.repo_id, repo.nb_files) for repo in report.repos] == [(SMOLLM2, len(NEEDED))]


def test_kerf_resumes_a_real_download_that_python_finds_offline(tool: Tool, tmp_path: Path) -> None:
    source = hub_files(SMOLLM2, *NEEDED)
    folder = tmp_path / source.parents[1].name / "blobs"
    folder.mkdir(parents=True)
    weights = (source / "model.safetensors").resolve()
    (folder / f"{weights.name}.incomplete").write_bytes(weights.read_bytes()[:-1000000])
    snapshot, _ = resolve(tool, SMOLLM2, tmp_path)
    assert set(blobs(tmp_path)) == {(source / name).resolve().name for name in NEEDED}
    script = f"import huggingface_hub as hub; print(hub.hf_hub_download({SMOLLM2!r}, 'model.safetensors'))"
    found = Program(Path(sys.executable), tmp_path)("-c", script, env=environment(tmp_path, offline=True))
    assert Path(found.strip()) == snapshot / "model.safetensors"


def test_kerf_finds_what_python_downloaded_offline(tool: Tool) -> None:
    snapshot = hub_files(SMOLLM2, *NEEDED)
    assert resolve(tool, SMOLLM2, snapshot.parents[2], offline=True)[0] == snapshot


def test_rm_leaves_a_cache_that_python_finds_sound(kerf: Program, tmp_path: Path) -> None:
    source = hub_files(SMOLLM2, *NEEDED)
    repo = tmp_path / source.parents[1].name
    other = "1" * 40
    for commit in source.name, other:
        (repo / "snapshots" / commit).mkdir(parents=True)
        for name in NEEDED:
            (repo / "snapshots" / commit / name).symlink_to((source / name).readlink())
            blob = repo / "blobs" / (source / name).readlink().name
            blob.parent.mkdir(exist_ok=True)
            blob.write_text("{}")
    shutil.copytree(source.parents[1] / "refs", repo / "refs")
    offline = environment(tmp_path, offline=True)
    assert [model["name"] for model in kerf.json("list", env=offline)] == [SMOLLM2, f"{SMOLLM2}@{other}"]
    assert kerf.json("rm", SMOLLM2, "--yes", env=offline)["freed_bytes"] == 0
    report = scan_cache_dir(tmp_path)
    assert not report.warnings
    assert [(kept.commit_hash, kept.nb_files) for one in report.repos for kept in one.revisions] == [
        (other, len(NEEDED))
    ]
    kerf("rm", f"{SMOLLM2}@{other}", "--yes", env=offline)
    assert list(tmp_path.iterdir()) == []


def test_a_model_that_the_gguf_package_split_opens(tool: Tool, tmp_path: Path) -> None:
    writer = GGUFWriter(tmp_path / "m.gguf", "llama", split_max_tensors=2, small_first_shard=True)
    for index in range(5):
        writer.add_tensor(f"t{index}", np.ones((3, 5), np.float32))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    for path in [tmp_path, tmp_path / "m-00003-of-00004.gguf"]:
        assert resolve(tool, str(path), tmp_path, offline=True) == (path, 5)
