"""Quantizes a GGUF model's layers to each type with llama.cpp, and gives both engines' perplexity on each file.

The text's first window makes the importance matrix, and the next ones are scored. The engines round activations in
different blocks, so where they are over 1% apart llama.cpp also runs the same weights as floats, which rounds none.
"""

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
BLOCK = 256


def quantized(values: Any, kind: Any, importance: Any) -> Any:
    library = ctypes.CDLL(str(Path(llama_cpp.__file__).with_name("lib") / "libggml-base.so"))
    rows, columns = values.shape
    out = np.empty(gguf.quant_shape_to_byte_shape(values.shape, kind), np.uint8)
    floats = np.ascontiguousarray(values, np.float32)
    pointers = [ctypes.c_void_p(array.ctypes.data) for array in (floats, out, importance)]
    library.ggml_quantize_chunk(int(kind), *pointers[:2], *map(ctypes.c_int64, (0, rows, columns)), pointers[2])
    return out


def write(target: Path, reader: Any, matrices: dict[str, Any], kind: Any = None) -> None:
    """A copy of the model, with those matrices in place of its own."""
    writer = gguf.GGUFWriter(target, reader.fields["general.architecture"].contents())
    for key, field in reader.fields.items():
        if key != "general.architecture" and not key.startswith("GGUF."):
            writer.add_key_value(key, field.contents(), field.types[0], field.types[-1])
    for tensor in reader.tensors:
        if tensor.name in matrices:
            writer.add_tensor(tensor.name, matrices[tensor.name], raw_dtype=kind)
        else:
            writer.add_tensor(tensor.name, tensor.data)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def llama_loss(file: Path, ids: list[int], threads: int) -> float:
    logits = llama.logits(file, ids, llama.Settings(flash_attention=False), threads)[:-1]
    logits -= logits.max(axis=1, keepdims=True)
    return float(np.mean(np.log(np.exp(logits).sum(axis=1)) - logits[np.arange(len(logits)), ids[1:]]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path, help="a GGUF file in f16 or f32")
    parser.add_argument("text", type=Path)
    parser.add_argument("--types", nargs="+", default=TYPES)
    parser.add_argument("--windows", type=int, default=2, help=f"of {WINDOW} tokens each")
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
    if len(ids) < (1 + arguments.windows) * WINDOW:
        parser.error(f"{arguments.text} has only {len(ids)} tokens")
    first, *windows = (ids[i * WINDOW : (i + 1) * WINDOW] for i in range(1 + arguments.windows))
    importance = llama.importance(arguments.model, first, arguments.threads)
    reader = gguf.GGUFReader(arguments.model)
    chosen = [tensor for tensor in reader.tensors if tensor.name in importance and tensor.data.shape[1] % BLOCK == 0]
    if not chosen:
        parser.error(f"no matrix of {arguments.model} has rows that are whole blocks of {BLOCK}")

    def llama_perplexity(file: Path) -> float:
        return math.exp(fmean(llama_loss(file, window, arguments.threads) for window in windows))

    print(f"{len(chosen)} of the layers' {len(importance)} matrices take each type.\n")
    print("| type | kerf | llama.cpp | difference | as floats |\n|---|---:|---:|---:|---:|")
    for name in arguments.types:
        kind = gguf.GGMLQuantizationType[name]
        matrices = {tensor.name: quantized(tensor.data, kind, importance[tensor.name]) for tensor in chosen}
        with tempfile.TemporaryDirectory() as folder:
            file, floats = Path(folder, "model.gguf"), ""
            write(file, reader, matrices, kind)
            ours, theirs = math.exp(fmean(kerf_loss(file, window) for window in windows)), llama_perplexity(file)
            if abs(ours / theirs - 1) > 0.01:
                write(file, reader, {key: gguf.dequantize(blocks, kind) for key, blocks in matrices.items()})
                floats = f"{llama_perplexity(file):.2f}"
        print(f"| {name} | {ours:.2f} | {theirs:.2f} | {ours / theirs - 1:+.2%} | {floats} |", flush=True)


if __name__ == "__main__":
    main()
