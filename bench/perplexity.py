"""Quantizes a GGUF model's layers to each type with llama.cpp, and gives both engines' perplexity on each file."""

import argparse
import ctypes
import json
import math
import subprocess
import tempfile
from pathlib import Path
from statistics import fmean
from typing import Any

import gguf
import llama_cpp
import numpy as np

from . import llama

TYPES = ["IQ1_S", "IQ1_M", "IQ2_XXS", "IQ2_XS", "IQ2_S", "IQ3_XXS", "IQ3_S", "MXFP4", "NVFP4"]
WINDOW = 1024


def quantized(values: Any, kind: Any) -> Any:
    """The smallest types need an importance matrix, and get one of ones."""
    library = ctypes.CDLL(str(Path(llama_cpp.__file__).with_name("lib") / "libggml-base.so"))
    rows, columns = values.shape
    out = np.empty(gguf.quant_shape_to_byte_shape(values.shape, kind), np.uint8)
    floats, ones = np.ascontiguousarray(values, np.float32), np.ones(columns, np.float32)
    pointers = [ctypes.c_void_p(array.ctypes.data) for array in (floats, out, ones)]
    library.ggml_quantize_chunk(int(kind), *pointers[:2], *map(ctypes.c_int64, (0, rows, columns)), pointers[2])
    return out


def write(target: Path, source: Path, type_name: str, part: str) -> int:
    """Returns how many matrices took the type. Those whose rows are not whole blocks stay floats."""
    reader, kind = gguf.GGUFReader(source), gguf.GGMLQuantizationType[type_name]
    writer = gguf.GGUFWriter(target, reader.fields["general.architecture"].contents())
    for key, field in reader.fields.items():
        if key != "general.architecture" and not key.startswith("GGUF."):
            writer.add_key_value(key, field.contents(), field.types[0], field.types[-1])
    count = 0
    for tensor in reader.tensors:
        if part in tensor.name and tensor.data.ndim == 2 and tensor.data.shape[1] % gguf.GGML_QUANT_SIZES[kind][0] == 0:
            writer.add_tensor(tensor.name, quantized(tensor.data, kind), raw_dtype=kind)
            count += 1
        else:
            writer.add_tensor(tensor.name, tensor.data)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return count


def llama_loss(file: Path, ids: list[int], threads: int) -> float:
    logits = llama.logits(file, ids, llama.Settings(flash_attention=False), threads)[:-1]
    logits -= logits.max(axis=1, keepdims=True)
    return float(np.mean(np.log(np.exp(logits).sum(axis=1)) - logits[np.arange(len(logits)), ids[1:]]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path, help="a GGUF file in f16 or f32")
    parser.add_argument("text", type=Path)
    parser.add_argument("--types", nargs="+", default=TYPES)
    parser.add_argument("--tensors", default="blk.", help="quantize those with this in their name")
    parser.add_argument("--windows", type=int, default=2, help=f"of {WINDOW} tokens each, from the text's start")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--kerf", default="build/kerf")
    arguments = parser.parse_args()

    def kerf(*words: object, stdin: str) -> Any:
        command = [arguments.kerf, *map(str, words), "--json"]
        return json.loads(subprocess.run(command, input=stdin, stdout=subprocess.PIPE, text=True, check=True).stdout)

    def kerf_loss(file: Path, ids: list[int]) -> float:
        flags = ["--ids", "--device", "cpu", "--threads", arguments.threads]
        return math.log(kerf("score", file, *flags, stdin=json.dumps(ids))["perplexity"])

    ids = kerf("tokenize", arguments.model, stdin=arguments.text.read_text())["tokens"]
    if len(ids) < arguments.windows * WINDOW:
        parser.error(f"{arguments.text} has only {len(ids)} tokens")
    windows = [ids[i * WINDOW : (i + 1) * WINDOW] for i in range(arguments.windows)]
    print("| type | matrices | kerf | llama.cpp | difference |\n|---|---:|---:|---:|---:|")
    for name in arguments.types:
        with tempfile.TemporaryDirectory() as folder:
            file = Path(folder, "model.gguf")
            if not (count := write(file, arguments.model, name, arguments.tensors)):
                parser.error(f"no matrix can take {name}")
            ours = math.exp(fmean(kerf_loss(file, window) for window in windows))
            theirs = math.exp(fmean(llama_loss(file, window, arguments.threads) for window in windows))
        print(f"| {name} | {count} | {ours:.3f} | {theirs:.3f} | {ours / theirs - 1:+.2%} |", flush=True)


if __name__ == "__main__":
    main()
