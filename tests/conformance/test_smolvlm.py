"""SmolVLM, with its trained weights, gives transformers' greedy answer about pictures that the test draws."""

import json
from pathlib import Path

import pytest

from harness import SMOLVLM, Program, cached_models, hub_files
from pictures import shape

WEIGHTS = "model.safetensors"
FILES = "config.json", "tokenizer.json", "tokenizer_config.json", "chat_template.json", "processor_config.json"
TOKENS = 48
FLAGS = "--temperature", 0, "-n", TOKENS, "--kv-cache-dtype", "f32", "--device", "cpu"
QUESTIONS = {
    "whole": ([shape("red")], "What colour is the circle?"),
    "tiled": ([shape("yellow", (300, 120))], "Describe the shape and its colour."),
    "two": ([shape("blue"), shape("green")], "How do the two pictures differ?"),
}


def write(root: Path) -> None:
    """Writes each answer, and the model with a processor that makes 1 or 3 tiles in place of 17.

    Its weights are widened, so that kerf computes in f32 as transformers does here: `--quant` leaves a tower alone.
    """
    import transformers
    from safetensors.torch import load_file, save_file

    source = hub_files(SMOLVLM, WEIGHTS, *FILES, "preprocessor_config.json")
    root.mkdir(parents=True, exist_ok=True)
    save_file({name: values.float() for name, values in load_file(source / WEIGHTS).items()}, root / WEIGHTS)
    model = transformers.AutoModelForImageTextToText.from_pretrained(source, dtype="float32")
    settings = json.loads((source / "preprocessor_config.json").read_text())
    for name, (pictures, question) in QUESTIONS.items():
        folder = root / name
        folder.mkdir()
        (folder / WEIGHTS).hardlink_to(root / WEIGHTS)
        for file in FILES:
            (folder / file).symlink_to(source / file)
        size = {"size": {"longest_edge": 1024 if name == "tiled" else 512}}
        (folder / "preprocessor_config.json").write_text(json.dumps(settings | size))
        processor = transformers.AutoProcessor.from_pretrained(folder, backend="pil")
        content = [*[{"type": "image"}] * len(pictures), {"type": "text", "text": question}]
        text = processor.apply_chat_template([{"role": "user", "content": content}], add_generation_prompt=True)
        inputs = processor(text=text, images=pictures, return_tensors="pt")
        prompt = inputs["input_ids"][0].tolist()
        ids = model.generate(**inputs, max_new_tokens=TOKENS, do_sample=False)[0, len(prompt) :]
        folder.with_suffix(".json").write_text(json.dumps([prompt, processor.decode(ids, skip_special_tokens=True)]))


@pytest.mark.parametrize("name", QUESTIONS)
def test_greedy_answer(kerf: Program, tmp_path: Path, name: str) -> None:
    hub_files(SMOLVLM, *FILES)  # The cached folders link to these.
    root = cached_models("smolvlm", write, "test_smolvlm.py", "pictures.py")
    pictures, question = QUESTIONS[name]
    prompt, answer = json.loads((root / f"{name}.json").read_text())
    flags: list[object] = ["-p", question, *FLAGS]
    for index, picture in enumerate(pictures):
        picture.save(tmp_path / f"{index}.png")
        flags += ["--image", tmp_path / f"{index}.png"]
    reply = kerf.json("run", root / name, *flags)
    assert answer
    assert reply["prompt_tokens"] == prompt
    assert reply["text"].strip() == answer.strip()
