"""SmolVLM, with its trained weights, gives transformers' greedy answer about pictures that the test draws."""

import json
from itertools import takewhile
from pathlib import Path

import pytest

from harness import SMOLVLM, Program, cached_models, hub_files
from pictures import shape

FILES = "model.safetensors", "tokenizer.json", "tokenizer_config.json", "chat_template.json", "processor_config.json"
TOKENS = 24
TIE = 0.05  # kerf rounds activations to bf16 where the weights are, which can reorder logits that are closer than this.
QUESTIONS = {
    "whole": ([shape("red")], "What colour is the circle?"),
    "tiled": ([shape("yellow", (300, 120))], "Describe the shape and its colour."),
    "two": ([shape("blue"), shape("green")], "How do the two pictures differ?"),
}


def write(root: Path) -> None:
    """Writes each answer up to its first tie, and the model with a processor that makes 1 or 3 tiles in place of 17."""
    import transformers

    source = hub_files(SMOLVLM, *FILES, "preprocessor_config.json")
    model = transformers.AutoModelForImageTextToText.from_pretrained(source, dtype="float32")
    settings = json.loads((source / "preprocessor_config.json").read_text())
    for name, (pictures, question) in QUESTIONS.items():
        folder = root / name
        folder.mkdir(parents=True)
        for file in ("config.json", *FILES):
            (folder / file).symlink_to(source / file)
        size = {"size": {"longest_edge": 1024 if name == "tiled" else 512}}
        (folder / "preprocessor_config.json").write_text(json.dumps(settings | size))
        processor = transformers.AutoProcessor.from_pretrained(folder, backend="pil")
        content = [*[{"type": "image"}] * len(pictures), {"type": "text", "text": question}]
        text = processor.apply_chat_template([{"role": "user", "content": content}], add_generation_prompt=True)
        inputs = processor(text=text, images=pictures, return_tensors="pt")
        reply = model.generate(
            **inputs, max_new_tokens=TOKENS, do_sample=False, return_dict_in_generate=True, output_logits=True
        )
        ids = list(takewhile(lambda best: best.values[0] - best.values[1] > TIE, (x[0].topk(2) for x in reply.logits)))
        answer = processor.decode([int(best.indices[0]) for best in ids], skip_special_tokens=True)
        folder.with_suffix(".json").write_text(json.dumps([len(ids), answer]))


@pytest.mark.parametrize("name", QUESTIONS)
def test_greedy_answer(kerf: Program, tmp_path: Path, name: str) -> None:
    hub_files(SMOLVLM, *FILES)  # The cached folders link to these.
    root = cached_models("smolvlm", write, "test_smolvlm.py", "pictures.py")
    pictures, question = QUESTIONS[name]
    count, answer = json.loads((root / f"{name}.json").read_text())
    flags: list[object] = ["-p", question, "--temperature", 0, "-n", count, "--device", "cpu"]
    for index, picture in enumerate(pictures):
        picture.save(tmp_path / f"{index}.png")
        flags += ["--image", tmp_path / f"{index}.png"]
    assert answer
    assert kerf("run", root / name, *flags).strip() == answer.strip()
