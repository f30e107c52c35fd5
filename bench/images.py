"""Times an image's first token beside transformers, from a JPEG's bytes: python3 -m bench.images.

With --shape, --model is a folder that gets random weights in the shape of that Qwen3-VL, if it is not there.
"""

import argparse
import io
import json
import time
from base64 import b64encode
from collections.abc import Callable
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
from PIL import Image

from bench.server import serving

ROOT = Path(__file__).resolve().parents[1]
QUESTION = "What is in this picture?"
MARKS = ["<|vision_start|>", "<|image_pad|>", "<|vision_end|>"]
TEMPLATE = (
    "{% for part in messages[0].content %}"
    "{{ '" + "".join(MARKS) + "' if part.type != 'text' else part.text }}"
    "{% endfor %}"
)

# From a file's bytes to the number of tokens in the prompt, once the reply's first is there.
Answer = Callable[[bytes], int]


def picture(width: int, height: int, seed: int) -> bytes:
    """Smooth patches of colour, which compress as a photograph does."""
    colours = np.random.default_rng(seed).integers(0, 256, (height // 16, width // 16, 3), np.uint8)
    file = io.BytesIO()
    Image.fromarray(colours).resize((width, height), Image.Resampling.BICUBIC).save(file, "JPEG", quality=85)
    return file.getvalue()


def write_random_model(folder: Path, shape: Path, device: str) -> None:
    import torch
    import transformers
    from tokenizers import Tokenizer, decoders, models, pre_tokenizers

    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    tokenizer = Tokenizer(models.BPE({letter: index for index, letter in enumerate(alphabet)}, []))
    tokenizer.pre_tokenizer, tokenizer.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    tokenizer.add_special_tokens(MARKS)
    config = transformers.AutoConfig.from_pretrained(shape)
    config.vision_start_token_id, config.image_token_id, config.vision_end_token_id = map(tokenizer.token_to_id, MARKS)
    with torch.device(device):
        transformers.AutoModelForImageTextToText.from_config(config, dtype=torch.bfloat16).save_pretrained(folder)
    tokenizer.save(str(folder / "tokenizer.json"))
    (folder / "chat_template.jinja").write_text(TEMPLATE)
    settings = {"image_processor_type": "Qwen2VLImageProcessor", "patch_size": 16, "merge_size": 2}
    settings_of_pixels = {"image_mean": [0.5] * 3, "image_std": [0.5] * 3}
    size = {"size": {"shortest_edge": 65536, "longest_edge": 16777216}}
    (folder / "preprocessor_config.json").write_text(json.dumps(settings | settings_of_pixels | size))


def random_model_inputs(folder: str) -> Callable[[Image.Image], Any]:
    """What the whole processor would give, which cannot be made without one for video."""
    import torch
    import transformers
    from tokenizers import Tokenizer

    pixels = transformers.Qwen2VLImageProcessor.from_pretrained(folder)
    tokenizer = Tokenizer.from_file(f"{folder}/tokenizer.json")
    start, filler, end = map(tokenizer.token_to_id, MARKS)

    def prepare(image: Image.Image) -> Any:
        inputs = pixels(image, return_tensors="pt")
        count = len(inputs["pixel_values"]) // pixels.merge_size**2
        inputs["input_ids"] = torch.tensor([[start, *[filler] * count, end, *tokenizer.encode(QUESTION).ids]])
        inputs["mm_token_type_ids"] = (inputs["input_ids"] == filler).long()
        return inputs

    return prepare


def trained_model_inputs(name: str) -> Callable[[Image.Image], Any]:
    import transformers

    processor = transformers.AutoProcessor.from_pretrained(name)
    messages = [{"role": "user", "content": [{"type": "image"}, {"type": "text", "text": QUESTION}]}]
    text = processor.apply_chat_template(messages, add_generation_prompt=True)
    return lambda image: processor(text=text, images=[image], return_tensors="pt")


def peer(args: argparse.Namespace, dtype: str) -> Answer:
    import torch
    import transformers

    torch.set_num_threads(args.threads)
    prepare = (random_model_inputs if args.shape else trained_model_inputs)(args.model)
    model = transformers.AutoModelForImageTextToText.from_pretrained(args.model, dtype=dtype).to(args.device)

    def answer(file: bytes) -> int:
        inputs = prepare(Image.open(io.BytesIO(file)).convert("RGB")).to(args.device)
        return len(model.generate(**inputs, max_new_tokens=1, do_sample=False)[0].tolist()) - 1

    return answer


def timed(answer: Answer, file: bytes) -> tuple[float, int]:
    start = time.perf_counter()
    tokens = answer(file)
    return 1000 * (time.perf_counter() - start), tokens


def report(engines: dict[str, Answer], args: argparse.Namespace) -> None:
    """Engines take turns. Each round has a new picture, so that no cache serves it, and the first only warms them."""
    files = [picture(args.size[0], args.size[1], seed) for seed in range(1 + args.rounds)]
    rounds = [{name: timed(answer, file) for name, answer in engines.items()} for file in files][1:]
    print("| engine | prompt tokens | best, ms | median, ms |\n|---|---|---|---|")
    for name in engines:
        times = [each[name][0] for each in rounds]
        print(f"| {name} | {rounds[0][name][1]} | {min(times):.1f} | {median(times):.1f} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolVLM-256M-Instruct")
    parser.add_argument("--shape", type=Path, help="such as bench/shapes/qwen3-vl-2b.json")
    parser.add_argument("--kerf", type=Path, default=ROOT / "build/kerf")
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--size", type=int, nargs=2, default=[1024, 768], metavar=("WIDTH", "HEIGHT"))
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--dtypes", nargs="*", default=["float32", "bfloat16"], help="that transformers runs in")
    args = parser.parse_args()
    if args.shape and not Path(args.model).exists():
        write_random_model(Path(args.model), args.shape, args.device)

    peers = {f"transformers, {dtype}": peer(args, dtype) for dtype in args.dtypes}
    flags = ["--device", args.device, "--threads", args.threads, "--context", 4096, "--max-sequences", 1]
    with serving(args.kerf, args.model, *flags, "--draft", "none", "--load-tower") as server:

        def answer(file: bytes) -> int:
            image = {"type": "image_url", "image_url": {"url": f"data:image/jpeg;base64,{b64encode(file).decode()}"}}
            messages = [{"role": "user", "content": [image, {"type": "text", "text": QUESTION}]}]
            reply = server.post("/v1/chat/completions", messages=messages, max_tokens=1, temperature=0)
            return int(reply["usage"]["prompt_tokens"])

        report({"kerf, over HTTP": answer, **peers}, args)


if __name__ == "__main__":
    main()
