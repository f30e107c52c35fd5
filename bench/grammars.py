"""Times compiling and masks beside llguidance, and compares the masks: python -m bench.grammars SCHEMAS VOCABULARY

SCHEMAS has a line of {"name", "schema"} for each schema, and may be compressed with xz. VOCABULARY is a GGUF file.
For each schema that both engines take, kerf draws four random replies, and both follow the longest.
Times are of one thread's processor time, and a mask's includes the step past its token.
"""

import argparse
import json
import lzma
import re
import statistics
import subprocess
import tempfile
import time
from collections import Counter, defaultdict
from pathlib import Path
from typing import Any

import llama_cpp
import numpy as np
from llguidance import LLMatcher, LLTokenizer
from llguidance.llamacpp import lltokenizer_from_vocab
from numpy.typing import NDArray

BATCH = 32
REPLY_TOKENS = 600
# The engines differ on purpose in escapes, in DEL, in where white space may stand, and in which tokens are text.
UNCOMPARED = re.compile(rb"[\\\x7f\t\r\n]|^ +$| [ ,:\]}]|[\[{] |^ [\[{\"0-9-]|^\[PAD")


class Kerf:
    def __init__(self, tool: Path, vocabulary: Path) -> None:
        self.process = subprocess.Popen([tool, vocabulary], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)

    def __call__(self, **job: Any) -> Any:
        assert self.process.stdin
        assert self.process.stdout
        print(json.dumps(job), file=self.process.stdin, flush=True)
        return json.loads(self.process.stdout.readline())


def microseconds() -> float:
    return time.thread_time_ns() / 1e3


def follow(matcher: LLMatcher, ids: list[int], words: int) -> tuple[list[float], NDArray[np.uint32]]:
    """The times and masks, as far as the tokens fit."""
    masks, times = np.ones((len(ids), words), np.uint32), []
    for mask, token in zip(masks, ids, strict=True):
        address, size, start = mask.ctypes.data, mask.nbytes, microseconds()
        matcher.unsafe_compute_mask_ptr(address, size)
        if not matcher.consume_token(token):
            break
        times.append(microseconds() - start)
    return times, masks[: len(times)]


def closed(schema: Any) -> Any:
    """kerf writes no keys beyond `properties` unless the schema says that it may, and this tells llguidance so."""
    if isinstance(schema, list):
        return [closed(item) for item in schema]
    if not isinstance(schema, dict):
        return schema
    is_closed = "properties" in schema and not {"allOf", "anyOf", "oneOf", "$ref"} & schema.keys()
    return ({"additionalProperties": False} if is_closed else {}) | {key: closed(item) for key, item in schema.items()}


def compare(counts: Counter[str], ours: NDArray[np.uint32], theirs: NDArray[np.uint32]) -> None:
    for own, other in zip(ours, theirs, strict=False):
        more, fewer = (own & ~other).any(), (other & ~own).any()
        counts["kerf allows others" if more else "kerf allows fewer" if fewer else "equal"] += 1


def comparable_tokens(tokenizer: LLTokenizer, words: int) -> NDArray[np.uint32]:
    bits = np.zeros(32 * words, np.uint8)
    for token in range(tokenizer.vocab_size):
        bits[token] = not (tokenizer.is_special_token(token) or UNCOMPARED.search(tokenizer.decode_bytes([token])))
    bits[tokenizer.eos_token] = True
    return np.packbits(bits, bitorder="little").view(np.uint32)


def load_tokenizer(vocabulary: Path) -> LLTokenizer:
    settings = llama_cpp.llama_model_default_params()
    settings.vocab_only = True
    model = llama_cpp.llama_model_load_from_file(bytes(vocabulary), settings)
    assert model, f"llama.cpp cannot read {vocabulary}"
    return lltokenizer_from_vocab(llama_cpp.llama_model_get_vocab(model))


def report(times: dict[str, list[float]], counts: Counter[str]) -> None:
    print("| µs | median | mean | 99th percentile | most |\n|---|---|---|---|---|")
    for name, values in times.items():
        figures = statistics.median(values), statistics.mean(values), float(np.percentile(values, 99)), max(values)
        print(f"| {name} |", " | ".join(f"{figure:,.0f}" for figure in figures), "|")
    print("", *(f"{name}: {count:,}" for name, count in counts.items()), sep="\n")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("schemas", type=Path)
    parser.add_argument("vocabulary", type=Path)
    parser.add_argument("--tool", type=Path, default=Path("build/tests/tool_grammar"))
    parser.add_argument("--every", type=int, default=1, help="takes one schema in this many")
    options = parser.parse_args()
    content = options.schemas.read_bytes()
    lines = (lzma.decompress(content) if options.schemas.suffix == ".xz" else content).splitlines()[:: options.every]
    kerf, tokenizer = Kerf(options.tool, options.vocabulary), load_tokenizer(options.vocabulary)
    words = -(-tokenizer.vocab_size // 32)
    comparable = comparable_tokens(tokenizer, words)
    times: dict[str, list[float]] = defaultdict(list)
    counts = Counter({"schemas": len(lines)})
    with tempfile.NamedTemporaryFile() as masks:
        for line in lines:
            schema = json.loads(line)["schema"]
            text = json.dumps(schema)
            drawn = kerf(schema=text, draws=4, length=REPLY_TOKENS)
            start = microseconds()
            matcher = LLMatcher(tokenizer, LLMatcher.grammar_from_json_schema(text), log_level=0)
            compile_time = microseconds() - start
            counts["kerf accepts"] += "error" not in drawn
            counts["llguidance accepts"] += not matcher.is_error()
            if not drawn.get("replies") or matcher.is_error():
                continue
            reply = json.dumps(json.loads(max(drawn["replies"], key=len)), ensure_ascii=False)
            own = kerf(schema=text, timed=reply, masks=masks.name)
            ids = [*own["ids"], tokenizer.eos_token][: len(own["cold_us"])]
            steps, _ = follow(matcher, ids, words)
            times["compile, kerf"].append(own["compile_us"])
            times["compile, llguidance"].append(compile_time)
            times["mask, kerf"] += own["cold_us"][: len(steps)]
            times["mask, kerf, schema seen before"] += own["warm_us"][: len(steps)]
            times["mask, llguidance"] += steps
            # Where the text is forced, llguidance would otherwise allow only the token that the tokenizer would give.
            alike = f'%llguidance {{"no_forcing": true}}\nstart: %json {json.dumps(closed(schema))}'
            _, theirs = follow(LLMatcher(tokenizer, LLMatcher.grammar_from_lark(alike), log_level=0), ids, words)
            ours = np.fromfile(masks.name, np.uint32).reshape(-1, 2 * (tokenizer.vocab_size // 64 + 1))[:, :words]
            compare(counts, ours & comparable, theirs & comparable)
    draws = np.random.default_rng(0).choice(times["mask, kerf"], (10_000, BATCH))
    times[f"{BATCH} masks of different schemas, kerf"] = list(draws.sum(axis=1))
    report(times, counts)


if __name__ == "__main__":
    main()
