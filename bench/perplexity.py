"""Quantizes a GGUF model's layers to each type with llama.cpp, and gives both engines' perplexity on each file."""

import argparse
import ctypes
import json
import subprocess
import tempfile
from pathlib import Path
from typing import Any

import gguf
import llama_cpp
import numpy as np

from . import llama

TYPES = ["IQ1_S", "IQ1_M", "IQ2_XXS", "IQ2_XS", "IQ2_S", "IQ3_XXS", "IQ3_S", "MXFP4", "NVFP4"]
POSITIONS = 1024


def quantized(values: Any, kind: Any) -> Any:
    """The smallest types need an importance matrix, and get one of ones."""
    library = ctypes.CDLL(str(Path(llama_cpp.__file__).with_name("lib") / "libggml-base.so"))
    rows, columns = values.shape
    out = np.empty(gguf.quant_shape_to_byte_shape(values.shape, kind), np.uint8)
    floats, ones = np.ascontiguousarray(values, np.float32), np.ones(columns, np.float32)
    pointers = [ctypes.c_void_p(array.ctypes.data) for array in (floats, out, ones)]
    library.ggml_quantize_chunk(int(kind), *pointers[:2], *map(ctypes.c_int64, (0, rows, columns)), pointers[2])
    return out


def write(target: Path, source: Path, type_name: str, part: str) -> None:
    reader, kind = gguf.GGUFReader(source), gguf.GGMLQuantizationType[type_name]
    writer = gguf.GGUFWriter(target, reader.fields["general.architecture"].contents())
    for key, field in reader.fields.items():
        if key != "general.architecture" and not key.startswith("GGUF."):
            writer.add_key_value(key, field.contents(), field.types[0], field.types[-1])
    for tensor in reader.tensors:
        if part in tensor.name and tensor.data.ndim == 2 and tensor.data.shape[1] % gguf.GGML_QUANT_SIZES[kind][0] == 0:
            writer.add_tensor(tensor.name, quantized(tensor.data, kind), raw_dtype=kind)
        else:
            writer.add_tensor(tensor.name, tensor.data)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path, help="a GGUF file in f16 or f32")
    parser.add_argument("text", type=Path)
    parser.add_argument("--types", nargs="+", default=TYPES)
    parser.add_argument("--tensors", default="blk.", help="quantize those with this in their name")
    parser.add_argument("--kerf", default="build/kerf")
    arguments = parser.parse_args()

    def kerf(*words: object, stdin: str) -> Any:
        command = [arguments.kerf, *map(str, words), "--json"]
        return json.loads(subprocess.run(command, input=stdin, stdout=subprocess.PIPE, text=True, check=True).stdout)

    ids = kerf("tokenize", arguments.model, stdin=arguments.text.read_text())["tokens"][:POSITIONS]
    print("| type | kerf | llama.cpp | difference |\n|---|---|---|---|")
    for name in arguments.types:
        with tempfile.TemporaryDirectory() as folder:
            file = Path(folder, "model.gguf")
            write(file, arguments.model, name, arguments.tensors)
            ours = kerf("score", file, "--ids", "--device", "cpu", stdin=json.dumps(ids))["perplexity"]
            logits = llama.logits(file, ids, llama.Settings(flash_attention=False))[:-1]
        logits -= logits.max(axis=1, keepdims=True)
        losses = np.log(np.exp(logits).sum(axis=1)) - logits[np.arange(len(logits)), ids[1:]]
        theirs = float(np.exp(losses.mean()))
        print(f"| {name} | {ours:.3f} | {theirs:.3f} | {ours / theirs - 1:+.2%} |", flush=True)


if __name__ == "__main__":
    main()
