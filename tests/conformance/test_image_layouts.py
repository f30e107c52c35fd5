"""A conversation with images gives the ids and the patches of transformers' processors, with real chat templates.

Each family gets SmolVLM's vocabulary, with its own special tokens added.
"""

import json
import shutil
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import gguf
import numpy as np
import pytest
import transformers

from harness import SMOLVLM, Program, Tool, hub_files, package_files
from pictures import data_url, photo, png, saved

SIZES = [(640, 480), (333, 777), (48, 80), (1, 1), (1900, 40), (3, 500), (512, 512), (2600, 1900)]
HALVES = {"image_mean": [0.5] * 3, "image_std": [0.5] * 3}
QWEN = {"patch_size": 16, "size": {"shortest_edge": 65536, "longest_edge": 2097152}, **HALVES}
QWEN_TOKENS = ["<|im_start|>", "<|im_end|>", "<|vision_start|>", "<|image_pad|>", "<|vision_end|>"]


@dataclass(frozen=True)
class Case:
    config: dict[str, Any]
    template: str
    processor: str  # the start of its classes' names
    settings: dict[str, Any]
    tokens: list[str]  # the one that fills a view is the last but one
    patch: int = 16


CASES = {
    "smolvlm": Case(
        {"model_type": "idefics3", "scale_factor": 4, "vision_config": {"patch_size": 16, "image_size": 512}},
        "smolvlm",
        "Idefics3",
        {"size": {"longest_edge": 2048}, "max_image_size": {"longest_edge": 512}},
        ["<image>", "<global-img>"],
    ),
    "smolvlm, uneven": Case(
        {"model_type": "idefics3", "vision_config": {"patch_size": 14, "image_size": 364}},
        "smolvlm_v2",
        "Idefics3",
        {"size": {"longest_edge": 801}, "image_mean": [0.4, 0.5, 0.6], "image_std": [0.2, 0.3, 0.25], "resample": 3},
        ["<image>", "<global-img>"],
        patch=14,
    ),
    "smolvlm, unsplit": Case(
        {"model_type": "idefics3", "vision_config": {"patch_size": 14, "image_size": 364}},
        "idefics3",
        "Idefics3",
        {"do_image_splitting": False},
        ["<image>", "<global-img>"],
        patch=14,
    ),
    "qwen3_vl": Case({"model_type": "qwen3_vl", "vision_config": {}}, "qwen3_vl", "Qwen2VL", QWEN, QWEN_TOKENS),
    "qwen3_5": Case(
        {"model_type": "qwen3_5", "vision_config": {}},
        "qwen3_5_think",
        "Qwen2VL",
        {"patch_size": 16, "size": {"shortest_edge": 4096, "longest_edge": 200704}},
        QWEN_TOKENS,
    ),
    "gemma3": Case(
        {"model_type": "gemma3", "mm_tokens_per_image": 256, "vision_config": {"patch_size": 14, "image_size": 896}},
        "gemma3",
        "Gemma3",
        {"size": {"height": 896, "width": 896}},
        ["<start_of_turn>", "<end_of_turn>", "<start_of_image>", "<image_soft_token>", "<end_of_image>"],
        patch=14,
    ),
    "gemma4": Case(
        {"model_type": "gemma4", "vision_config": {}},
        "gemma4_v10",
        "Gemma4",
        {},
        ["<|turn>", "<turn|>", "<|image>", "<|image|>", "<image|>"],
    ),
}


class Family:
    """A folder with no tensors, and what transformers makes of a conversation."""

    def __init__(self, name: str, folder: Path, program: Program) -> None:
        self.case, self.folder, self.program = CASES[name], folder, program
        case, templates = self.case, package_files("trl", "1.20.0") / "trl/chat_templates"
        self.tokenizer = transformers.AutoTokenizer.from_pretrained(
            hub_files(SMOLVLM, "tokenizer.json", "tokenizer_config.json")
        )
        self.tokenizer.add_tokens(case.tokens, special_tokens=True)
        self.tokenizer.chat_template = (templates / f"{case.template}.jinja").read_text()
        self.tokenizer.save_pretrained(folder)
        self.fill = self.tokenizer.convert_tokens_to_ids(case.tokens[-2])
        self.images = getattr(transformers, f"{case.processor}ImageProcessorPil")(**case.settings)
        if name == "gemma4":
            (folder / "processor_config.json").write_text(json.dumps({"image_processor": self.images.to_dict()}))
        else:
            self.images.save_pretrained(folder)
        (folder / "config.json").write_text(json.dumps(case.config))
        (folder / "model.safetensors").write_bytes((2).to_bytes(8, "little") + b"{}")

    def patches(self, planes: Any) -> Any:
        """[patch, channel, y, x], from [view, channel, y, x]."""
        count, _, height, width = planes.shape
        side = self.case.patch
        grid = planes.reshape(count, 3, height // side, side, width // side, side)
        return grid.transpose(0, 2, 4, 1, 3, 5).reshape(-1, 3, side, side)

    def expected(self, image: Any) -> tuple[str, str, Any]:
        """The placeholder, what replaces it, and the patches. Whole processors would need those of video and audio."""
        kind, tokens, side = self.case.processor, self.case.tokens, self.case.patch
        made = self.images(
            [image], return_tensors="np", **({"return_row_col_info": True} if kind == "Idefics3" else {})
        )
        values = made["pixel_values"]
        if kind == "Idefics3":
            length = (values.shape[-1] // side // self.case.config.get("scale_factor", 2)) ** 2
            processor = transformers.Idefics3Processor(self.images, self.tokenizer, length)
            return tokens[0], processor.replace_image_token(made, 0), self.patches(values[0])
        if kind == "Gemma3":
            names = {"boi_token": tokens[-3], "image_token": tokens[-2], "eoi_token": tokens[-1]}
            self.tokenizer._set_model_specific_special_tokens(names)
            processor = transformers.Gemma3Processor(self.images, self.tokenizer)
            return tokens[-3], processor.replace_image_token(made, 0), self.patches(values)
        own = SimpleNamespace(
            image_processor=self.images, boi_token=tokens[-3], image_token=tokens[-2], eoi_token=tokens[-1]
        )
        if kind == "Gemma4":
            patches = values[0][made["image_position_ids"][0, :, 0] >= 0].reshape(-1, side, side, 3)
            return (
                tokens[-2],
                transformers.Gemma4Processor.replace_image_token(own, made, 0),
                patches.transpose(0, 3, 1, 2),
            )
        _, rows, columns = made["image_grid_thw"][0]
        patches = values.reshape(rows // 2, columns // 2, 2, 2, 3, 2, side, side)[..., 0, :, :].swapaxes(1, 2)
        return (
            tokens[-2],
            transformers.Qwen3VLProcessor.replace_image_token(own, made, 0),
            patches.reshape(-1, 3, side, side),
        )

    def run(self, *conversations: Any, model: Path | None = None) -> list[Any]:
        def as_url(image: Any) -> str:
            return data_url(saved(image, compress_level=0))

        paths = [self.folder / f"chat{at}" for at in range(len(conversations))]
        for path, messages in zip(paths, conversations, strict=True):
            path.write_text(json.dumps({"messages": messages}, default=as_url))
        results = [json.loads(line) for line in self.program("views", model or self.folder, *paths).splitlines()]
        for path, result in zip(paths, results, strict=True):
            if "error" not in result:
                result["patches"] = np.fromfile(path.with_suffix(".f32"), np.float32)
                path.with_suffix(".f32").unlink()
        return results

    def check(self, messages: Any, result: Any) -> None:
        assert "error" not in result, result["error"]
        parts = [part for message in messages if isinstance(message["content"], list) for part in message["content"]]
        expected = [self.expected(part["image"]) for part in parts if part["type"] == "image"]
        prompt = self.tokenizer.apply_chat_template(messages, add_generation_prompt=True, tokenize=False)
        first, *rest = prompt.split(expected[0][0])
        text = first + "".join(new + after for (_, new, _), after in zip(expected, rest, strict=True))
        assert result["text"] == text
        assert result["ids"] == self.tokenizer.encode(text, add_special_tokens=False)
        assert self.filled(result) == [at for at, token in enumerate(result["ids"]) if token == self.fill]
        np.testing.assert_array_equal(result["patches"], np.concatenate([each.ravel() for *_, each in expected]))

    def filled(self, result: Any) -> list[int]:
        return [view["position"] + i for view in result["views"] for i in range(view["tokens"])]


def image(source: Any) -> dict[str, Any]:
    return {"type": "image", "image": source}


def text(words: str) -> dict[str, Any]:
    return {"type": "text", "text": words}


def user(*parts: Any) -> dict[str, Any]:
    return {"role": "user", "content": list(parts)}


Families = Callable[[str], Family]


@pytest.fixture(scope="module")
def families(tool: Tool, tmp_path_factory: pytest.TempPathFactory) -> Families:
    return cache(lambda name: Family(name, tmp_path_factory.mktemp("layout"), tool("image")))


@pytest.fixture(params=CASES)
def family(request: pytest.FixtureRequest, families: Families) -> Family:
    return families(request.param)


def test_sizes(family: Family) -> None:
    sizes = SIZES[:2] if family.case is CASES["smolvlm"] else SIZES
    conversations = [[user(image(photo(*size)), text("What is it?"))] for size in sizes]
    for messages, result in zip(conversations, family.run(*conversations), strict=True):
        family.check(messages, result)


def test_several_images_in_several_turns(family: Family) -> None:
    first, second, third = (image(photo(90 + 70 * at, 40, at)) for at in range(3))
    messages = [
        user(text("Compare \n"), first, text(" with"), second),
        {"role": "assistant", "content": [text("They differ.")]},
        user(third),
    ]
    family.check(messages, *family.run(messages))


def test_text_that_spells_an_image_token_stays_text(family: Family) -> None:
    words = text(" ".join(family.case.tokens * 2))
    plain, mixed = family.run([user(words)], [user(words, image(photo(200, 40)), words)])
    assert (plain["views"], plain["ids"].count(family.fill)) == ([], 0)
    assert family.filled(mixed) == [at for at, token in enumerate(mixed["ids"]) if token == family.fill]
    assert mixed["text"].count(words["text"]) == 2


def test_images_of_any_role_reach_the_prompt_in_order(family: Family) -> None:
    pictures = [image(photo(300, 40, at)) for at in range(4)]
    calls = [{"id": name, "type": "function", "function": {"name": "look", "arguments": {}}} for name in "ab"]
    asked = [{"role": "user", "content": "Look."}, {"role": "assistant", "content": "", "tool_calls": calls}]
    results = [
        {"role": "tool", "tool_call_id": name, "content": [text(f"Result {name}"), picture]}
        for name, picture in zip("ab", pictures[1:3], strict=True)
    ]
    system, answer = {"role": "system", "content": pictures[:1]}, {"role": "assistant", "content": pictures[3:]}
    whole, swapped, *alone = family.run(
        [system, *asked, *results, answer, user(text("And?"))], [*asked, *results[::-1]], *([user(p)] for p in pictures)
    )
    np.testing.assert_array_equal(whole["patches"], np.concatenate([each["patches"] for each in alone]))
    order = [1, 2] if swapped["text"].index("Result a") < swapped["text"].index("Result b") else [2, 1]
    np.testing.assert_array_equal(swapped["patches"], np.concatenate([alone[at]["patches"] for at in order]))
    if family.case.processor in ("Qwen2VL", "Gemma4"):  # whose templates have a place for results
        family.check([*asked, *results], *family.run([*asked, *results]))


@pytest.fixture
def qwen(families: Families) -> Family:
    return families("qwen3_5")


def edited(family: Family, folder: Path, name: str, content: str) -> Path:
    shutil.copytree(family.folder, folder, dirs_exist_ok=True)
    (folder / name).write_text(content)
    return folder


def test_templates_that_take_no_parts(qwen: Family, tmp_path: Path) -> None:
    messages = [user(text("a"), image(photo(64, 64)), text("b"))]
    for body in "{{ '[' + m.content + ']' }}", "[{{ m.content }}]":
        model = edited(qwen, tmp_path, "chat_template.jinja", "{% for m in messages %}" + body + "{% endfor %}")
        assert qwen.run(messages, model=model)[0]["text"] == f"[a<|vision_start|>{'<|image_pad|>' * 4}<|vision_end|>b]"
    model = edited(qwen, tmp_path, "chat_template.jinja", "{{ messages[0].content * 2 }}")
    assert "writes <|image_pad|> 2 times, for 1 images" in qwen.run(messages, model=model)[0]["error"]


def test_a_view_is_no_larger_than_a_tower_takes(qwen: Family, tmp_path: Path) -> None:
    model = edited(qwen, tmp_path, "preprocessor_config.json", '{"size": {"longest_edge": 16777216}}')
    ((view,),) = (result["views"] for result in qwen.run([user(image(photo(2600, 1900)))], model=model))
    assert (view["rows"], view["columns"]) == (76, 104)


def test_settings_inside_the_processors_config(families: Families, tmp_path: Path) -> None:
    gemma = families("gemma4")
    model = edited(gemma, tmp_path, "processor_config.json", '{"image_processor": {"max_soft_tokens": 70}}')
    (result,) = gemma.run([user(image(photo(70, 100)))], model=model)
    assert [view["tokens"] for view in result["views"]] == [70]


def test_limits_come_before_decoding(qwen: Family) -> None:
    """None of these files has its pixels."""
    small, large, thin = (image(data_url(png(*size, 8, 0, b""))) for size in ((9, 9), (8000, 8000), (65000, 1)))
    many, heavy, narrow, damaged = qwen.run([user(*[small] * 129)], [user(*[large] * 5)], [user(thin)], [user(small)])
    assert "there are 129 images, and the limit is 128" in many["error"]
    assert "more pixels together than the limit" in heavy["error"]
    assert "too narrow" in narrow["error"]
    assert damaged["error"].startswith("messages[0].content[0] is a damaged PNG")


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("preprocessor_config.json", '{"image_std": [1, 0, 1]}', "image_processor/image_std is [1,0,1]"),
        ("preprocessor_config.json", '{"resample": "box"}', "image_processor/resample"),
        ("preprocessor_config.json", "{", "preprocessor_config.json"),
        ("config.json", '{"model_type": "qwen3_5"}', "it has no vision tower"),
        ("config.json", '{"model_type": "other", "vision_config": {}}', "lacks the vision tower of 'other'"),
    ],
)
def test_a_model_says_why_it_takes_no_images(qwen: Family, tmp_path: Path, name: str, content: str, cause: str) -> None:
    seeing, reading = qwen.run(
        [user(image(photo(9, 9)))], [user(text("Hi"))], model=edited(qwen, tmp_path, name, content)
    )
    assert "is an image, but the model reads only text" in seeing["error"]
    assert cause in seeing["error"]
    assert reading["ids"]


def write_gguf(path: Path, architecture: str, metadata: dict[str, Any]) -> None:
    writer = gguf.GGUFWriter(path, architecture)
    for key, value in metadata.items():
        writer.add_key_value(key, value, gguf.GGUFValueType.get_type(value))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


MMPROJ: dict[str, tuple[str, dict[str, Any]]] = {
    "smolvlm": ("idefics3", {"image_size": 512, "preproc_image_size": 2048, "projector.scale_factor": 4}),
    "qwen3_vl": ("qwen3vl_merger", {"image_size": 768, "spatial_merge_size": 2}),
    "gemma3": ("gemma3", {"image_size": 896}),
    "gemma4": ("gemma4v", {"image_size": 224, "image_mean": [0.0] * 3, "image_std": [1.0] * 3}),
}


@pytest.mark.parametrize("name", MMPROJ)
def test_an_mmproj_gives_the_same_views(families: Families, name: str, tmp_path: Path) -> None:
    """Its metadata is what llama.cpp's converter writes. Gemma 3's vocabulary then ends before the views' token."""
    family, (projector, settings) = families(name), MMPROJ[name]
    vision = {"patch_size": family.case.patch, "projection_dim": 8, **HALVES, **settings}
    metadata = {"clip.projector_type": projector} | {f"clip.vision.{key}": value for key, value in vision.items()}
    write_gguf(tmp_path / "mmproj-model.gguf", "clip", metadata)
    special = [token for token in family.case.tokens if token != "<image_soft_token>"]
    vocabulary = {
        "model": "llama",
        "tokens": ["<unk>", "<s>", "</s>", *special, *(f"<0x{byte:02X}>" for byte in range(256))],
        "token_type": [2, 3, 3] + [3] * len(special) + [6] * 256,
        "scores": [0.0] * (259 + len(special)),
    }
    metadata = {"llama.embedding_length": 8, "tokenizer.chat_template": family.tokenizer.chat_template}
    write_gguf(tmp_path / "model.gguf", "llama", metadata | {f"tokenizer.ggml.{k}": v for k, v in vocabulary.items()})
    messages = [user(image(photo(700, 150)), text("What is it?"))]
    (own,), (wanted,) = family.run(messages, model=tmp_path / "model.gguf"), family.run(messages)
    assert own.get("text", own.get("error")).endswith(wanted["text"].removeprefix(family.tokenizer.bos_token))
    np.testing.assert_array_equal(own["patches"], wanted["patches"])
