"""python -m bench.converted_gguf FOLDER MIX FILE writes a random GGUF file for any config.json that llama.cpp knows.

Its converter runs on a model with shapes and no values, and so gives the metadata and the list of tensors. It needs
its own version of the gguf package: `write` starts a process that has both on its path.
"""

import importlib
import json
import logging
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any


def write(path: Path, config: dict[str, Any], mix: str, llama_cpp: Path) -> None:
    """`llama_cpp` is the folder of its source."""
    folders = [llama_cpp, llama_cpp / "gguf-py", Path(__file__).parents[1]]
    env = os.environ | {"PYTHONPATH": os.pathsep.join(str(folder.absolute()) for folder in folders)}
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "config.json").write_text(json.dumps(config | {"pad_token_id": None}))
        subprocess.run([sys.executable, "-m", "bench.converted_gguf", folder, mix, path], env=env, check=True)


def stored_shapes(folder: Path) -> tuple[Any, dict[str, Any]]:
    """The model, and its tensors by the names that its checkpoints have."""
    import torch
    from transformers import AutoConfig, AutoModelForCausalLM
    from transformers.core_model_loading import revert_weight_conversion

    with torch.device("meta"):
        model = AutoModelForCausalLM.from_config(AutoConfig.from_pretrained(folder))
    held = model.state_dict()
    if model.config.tie_word_embeddings:
        del held["lm_head.weight"]
    return model, revert_weight_conversion(model, held)


def main(folder: Path, mix: str, path: Path) -> None:
    import gguf
    import torch

    from . import random_gguf

    logging.disable(logging.WARNING)
    conversion, base = importlib.import_module("conversion"), importlib.import_module("conversion.base")
    model, stored = stored_shapes(folder)
    config = model.config.to_dict() | {"num_hidden_layers": model.config.num_hidden_layers}

    def index(converter: Any, _prefix: str) -> dict[str, Any]:
        def reader(meta: Any) -> Any:
            return lambda: base.LazyTorchTensor(meta=meta, args=(meta.shape,), func=torch.zeros)

        return dict(filter(None, (converter.filter_tensors((name, reader(meta))) for name, meta in stored.items())))

    base.ModelBase.index_local_tensors = index
    family = conversion.get_model_class(type(model).__name__)
    family.no_mtp = True
    published = json.loads((folder / "config.json").read_text())
    if published.get("q_lora_rank", 0) is None:  # Else llama.cpp tells by the count of layers, which a cut changes.
        published["q_lora_rank"] = 0
    converter = family(folder, gguf.LlamaFileType.MOSTLY_F16, path, hparams=published)
    converter = getattr(converter, "impl", converter)  # Mistral's only chooses another.
    converter.set_vocab = lambda: random_gguf.add_tokenizer(converter.gguf_writer, config["vocab_size"])
    # Gemma's counts the tokens in this file.
    tokens = {"model": {"vocab": [0] * config["vocab_size"]}, "added_tokens": []}
    (folder / "tokenizer.json").write_text(json.dumps(tokens))
    converter.prepare_tensors()
    converter.prepare_metadata(vocab_only=False)

    def typed(name: str, info: Any) -> random_gguf.Tensor:
        shape = tuple(info.shape)
        if info.dtype == gguf.GGMLQuantizationType.F32 or not name.endswith(".weight"):
            return random_gguf.Tensor(name, shape, "F32")
        return random_gguf.Tensor(name, shape, random_gguf.matrix_type(config, mix, name[: -len(".weight")], shape[-1]))

    writer = converter.gguf_writer
    listed = [typed(name, info) for name, info in writer.tensors[0].items()]
    writer.tensors[0].clear()
    writer.add_file_type(random_gguf.file_type(mix))
    writer.path = path
    random_gguf.write_tensors(writer, listed)


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2], Path(sys.argv[3]))
