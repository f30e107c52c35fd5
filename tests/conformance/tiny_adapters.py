"""Writes tiny models with random LoRA adapters, their logits from peft, and GGUF files from llama.cpp's converters."""

import subprocess
import sys
from pathlib import Path
from typing import Any

import numpy as np
import torch
from peft import LoraConfig, PeftModel, get_peft_model
from transformers import AutoModelForCausalLM

from family_cases import CASES, tokens
from harness import convert_to_gguf
from tiny_models import random_weight, write_case

CONVERT = """
import runpy, sys
source, *jobs = sys.argv[1:]
sys.path.insert(0, source)
from conversion import qwen
qwen._QwenMtpMixin.no_mtp, qwen.Qwen3_5TextModel._SHARED_INPUT_MERGES = True, ()
for base, adapter in zip(jobs[::2], jobs[1::2]):
    sys.argv = ["convert", adapter, "--base", base, "--outtype", "f32", "--outfile", adapter + ".gguf"]
    runpy.run_path(source + "/convert_lora_to_gguf.py", run_name="__main__")
"""


def write_adapter(
    folder: Path, base: Path, config: dict[str, Any], positions: int, dtype: torch.dtype = torch.float32
) -> None:
    """The factors are values of `dtype`. The logits are those of the saved files, loaded again in float32."""
    model = get_peft_model(AutoModelForCausalLM.from_pretrained(base), LoraConfig(**config))
    with torch.no_grad():
        for name, parameter in model.named_parameters():
            if ".lora_" in name:
                parameter.copy_((0.4 * random_weight(name.replace(".c_", "."), parameter.shape)).to(dtype))
        model.save_pretrained(folder)
        loaded = PeftModel.from_pretrained(
            AutoModelForCausalLM.from_pretrained(base, attn_implementation="eager"), folder
        )
        np.save(f"{folder}.npy", loaded.eval()(torch.tensor([tokens(positions)])).logits[0].numpy())


def write_all(
    root: Path, source: Path, adapters: dict[str, tuple[str, dict[str, Any]]], as_gguf: list[str], positions: int
) -> None:
    """Writes BASE/ and BASE.gguf, and NAME/ and NAME.npy, and for some NAME.gguf."""
    torch.set_num_threads(1)
    bases = sorted({base for base, _ in adapters.values()})
    for base in bases:
        write_case(root / base, CASES[base])
    convert_to_gguf(source, [(root / base, "f32", root / f"{base}.gguf") for base in bases])
    for name, (base, config) in adapters.items():
        write_adapter(root / name, root / base, config, positions)
    jobs = [str(root / part) for name in as_gguf for part in (adapters[name][0], name)]
    result = subprocess.run([sys.executable, "-c", CONVERT, str(source), *jobs], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr[-2000:]
