"""convert_to_gguf.py LLAMA_CPP_SOURCE (FOLDER TYPE FILE)... runs llama.cpp's converter on many models.

It is a process of its own because the converter brings its own version of the gguf package.
"""

import importlib
import json
import logging
import sys
from pathlib import Path


def main(source: str, *jobs: str) -> None:
    sys.path.insert(0, source)
    converter = importlib.import_module("convert_hf_to_gguf")
    logging.disable(logging.WARNING)
    # The converter knows pre-tokenizers by a hash of their ids, which a new vocabulary changes. All here are GPT-2's.
    importlib.import_module("conversion.base").TextModel.get_vocab_base_pre = lambda *_: "gpt-2"
    # These tiny models have byte-level vocabularies, whatever their families use.
    for module, name in [
        ("phi", "Phi3MiniModel"),
        ("gemma", "Gemma4Model"),
        ("glm", "Glm4MoeModel"),
        ("glm", "Glm4MoeLiteModel"),
        ("granite", "GraniteHybridModel"),
        ("nemotron", "NemotronHModel"),
    ]:
        getattr(importlib.import_module(f"conversion.{module}"), name).set_vocab = lambda model: model._set_vocab_gpt2()
    # Through transformers' defaults, the converter would take a dense Nemotron for one with experts.
    nemotron = importlib.import_module("conversion.nemotron").NemotronHModel
    start = nemotron.__init__
    nemotron.__init__ = lambda model, folder, *args, **options: start(
        model, folder, *args, **options | {"hparams": json.loads((folder / "config.json").read_text())}
    )
    qwen = importlib.import_module("conversion.qwen")
    joins = qwen.Qwen3_5TextModel._SHARED_INPUT_MERGES
    for folder, weight_type, file in zip(jobs[::3], jobs[1::3], jobs[2::3], strict=True):
        qwen._QwenMtpMixin.no_mtp = "mtp_num_hidden_layers" not in Path(folder, "config.json").read_text()
        # Earlier converters, which wrote most published files, joined no matrices.
        qwen.Qwen3_5TextModel._SHARED_INPUT_MERGES = () if folder.endswith("-apart") else joins
        sys.argv = ["convert", folder, "--outtype", weight_type, "--outfile", file, "--model-name", "tiny"]
        sys.argv += ["--fuse-qkv"] * file.endswith("-fused.gguf")
        sys.argv += ["--mmproj"] * Path(file).name.startswith("mmproj-")
        converter.main()


if __name__ == "__main__":
    main(*sys.argv[1:])
