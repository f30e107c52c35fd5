"""lm-evaluation-harness scores a task through `kerf serve` as it does through transformers."""

import json
from pathlib import Path
from typing import Any

import lm_eval
import pytest
from lm_eval.tasks import TaskManager

from bench.server import serving
from harness import SMOLLM2, HubModel, Program

# The first ending is the true one. The model knows some, and not others.
FACTS = [
    ("The capital of France is", ["Paris", "Rome", "a small village"]),
    ("Water freezes at zero degrees", ["Celsius", "Kelvin", "north"]),
    ("The opposite of hot is", ["cold", "warm", "purple"]),
    ("Seventeen times three is", ["fifty-one", "twenty", "three"]),
    ("A spider has", ["eight legs", "six legs", "a pair of wings"]),
    ("The largest city of Australia is", ["Sydney", "Canberra", "Zürich"]),
    ("Bees make", ["honey", "milk", "furniture"]),
    ("The ninth letter of the alphabet is", ["I", "A", "the last"]),
]
# Of an ending's log-likelihood. kerf rounds a bf16 model's activations to bf16, and the reference keeps f32.
TOLERANCE = 0.1


def evaluate(folder: Path, backend: str, **settings: Any) -> Any:
    data = folder / "facts.jsonl"
    data.write_text("".join(json.dumps({"start": start, "endings": endings}) + "\n" for start, endings in FACTS))
    task = {
        "task": "facts",
        "dataset_path": "json",
        "dataset_kwargs": {"data_files": {"test": str(data)}, "cache_dir": str(folder / "datasets")},
        "test_split": "test",
        "output_type": "multiple_choice",
        "doc_to_text": "start",
        "doc_to_choice": "endings",
        "doc_to_target": 0,
        "metric_list": [{"metric": "acc"}, {"metric": "acc_norm"}],
    }
    manager = TaskManager(include_defaults=False)
    return lm_eval.simple_evaluate(backend, settings, [task], batch_size=8, task_manager=manager, bootstrap_iters=0)


def scores(run: Any) -> list[tuple[float, bool]]:
    return [score for sample in run["samples"]["facts"] for score in sample["filtered_resps"]]


def test_scores_equal_those_of_transformers(
    kerf: Program, hub_model: HubModel, tmp_path: Path, monkeypatch: pytest.MonkeyPatch
) -> None:
    folder = str(hub_model(SMOLLM2))
    monkeypatch.setattr("datasets.config.HF_HUB_OFFLINE", True)
    reference = evaluate(tmp_path, "hf", pretrained=folder, dtype="float32", device="cpu")
    with serving(kerf.path, folder, store=kerf.cache) as server:
        served = evaluate(tmp_path, "local-completions", model=folder, base_url=f"{server.url}/v1/completions")

    assert served["results"] == reference["results"]
    assert 0 < reference["results"]["facts"]["acc,none"] < 1
    (ours, our_greedy), (theirs, their_greedy) = (zip(*scores(run), strict=True) for run in (served, reference))
    assert ours == pytest.approx(theirs, abs=TOLERANCE)
    assert our_greedy == their_greedy
    assert any(our_greedy)
