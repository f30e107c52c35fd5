"""Times kerf beside a native llama.cpp, PyTorch and OpenVINO GenAI, on random weights in the shapes of real models."""

import argparse
import itertools
import json
import platform
import re
import sys
import tempfile
import time
from collections.abc import Iterator
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path
from typing import Any

from . import llama, random_gguf, report
from .configs import SHAPES
from .models import Model
from .peers import PEERS
from .rows import DEPTH, SPEED, Bench

DEFAULT_SHAPES = ["smollm2-135m", "qwen3-0.6b", "llama-3.2-1b"]
TYPES = ["BF16", "F16", "Q8_0", "Q4_0", "Q4_K_M"]
ROWS = ["speed", "depth", "batch", "start"]


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m bench", description=__doc__)
    shapes = sorted(path.stem for path in SHAPES.glob("*.json"))
    parser.add_argument("--kerf", type=Path, default=Path("build/kerf"), metavar="PATH")
    parser.add_argument("--shapes", nargs="+", choices=shapes, default=DEFAULT_SHAPES)
    parser.add_argument(
        "--types",
        nargs="+",
        choices=sorted({*random_gguf.TYPES, *random_gguf.MIXES}),
        help="default: five for speed, else Q4_K_M",
    )
    parser.add_argument("--llama-cpp", type=Path, metavar="FOLDER", help="its source, which most families need")
    parser.add_argument("--rows", nargs="+", choices=ROWS, default=ROWS, help="speed also measures memory")
    parser.add_argument("--peers", nargs="*", choices=PEERS, default=list(PEERS), help="those beside llama.cpp")
    parser.add_argument("--cut", type=int, default=1, metavar="N", help="keep one in N layers and vocabulary rows")
    parser.add_argument("--prompt", type=int, default=SPEED.prompt, metavar="N", help="tokens that prefill reads")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=1, help="each takes two samples of every engine")
    parser.add_argument("--tune", action="store_true", help="run `kerf tune` on each model first")
    parser.add_argument("--out", type=Path, default=Path("build/bench"), metavar="FOLDER")
    parser.add_argument("--resume", action="store_true", help="keep the folder's results, and measure only the rest")
    arguments = parser.parse_args()
    if min(arguments.cut, arguments.prompt, arguments.rounds, arguments.threads) < 1:
        parser.error("--cut, --prompt, --rounds and --threads must be at least 1")
    return arguments


def processor() -> str:
    """Virtual machines often hide the part's name, which its family and model still tell."""
    fields = dict(re.findall(r"^(.+?)\s*: (.*)$", Path("/proc/cpuinfo").read_text(), re.MULTILINE))
    if "model name" not in fields or "cpu family" not in fields:
        return platform.machine()
    return f"{fields['model name']} (family {fields['cpu family']}, model {fields['model']})"


def cells(arguments: argparse.Namespace) -> Iterator[tuple[str, Model | None]]:
    for row in arguments.rows:
        if row == "start":
            yield row, None
        else:
            types = arguments.types or (TYPES if row == "speed" else ["Q4_K_M"])
            for shape, mix in itertools.product(arguments.shapes, types):
                yield row, Model(shape, mix, arguments.cut, arguments.llama_cpp)


def measure(bench: Bench, row: str, model: Model | None, arguments: argparse.Namespace) -> report.Result:
    if model is None:
        return bench.start()
    if arguments.tune:
        bench.kerf("tune", model.path)
    if row == "batch":
        return bench.batch(model)
    return bench.compare(model, replace(DEPTH if row == "depth" else SPEED, prompt=arguments.prompt))


def main() -> None:
    arguments = parse_arguments()
    arguments.out.mkdir(parents=True, exist_ok=True)
    saved = arguments.out / "results.json"
    run: dict[str, Any] = {
        "processor": processor(),
        "threads": arguments.threads,
        "tuned": arguments.tune,
        "cut": arguments.cut,
        "prompt": arguments.prompt,
        "versions": {"llama.cpp": llama.version()} | {name: version(PEERS[name].package) for name in arguments.peers},
        "features": llama.features(),
    }
    earlier = json.loads(saved.read_text()) if arguments.resume and saved.exists() else run
    if changed := [key for key in run if earlier.get(key) != run[key]]:
        sys.exit(f"{saved} cannot be resumed: it differs in {', '.join(changed)}")
    run["results"] = earlier.get("results", [])

    # The store starts empty, so that the user's earlier tuning has no say.
    with tempfile.TemporaryDirectory() as store:
        bench = Bench(arguments.kerf.absolute(), Path(store), arguments.threads, arguments.rounds, arguments.peers)
        for row, model in cells(arguments):
            name = f"{row} {model.shape} {model.mix}" if model else row
            if any(result["name"] == name for result in run["results"]):
                continue
            begin = time.monotonic()
            run["results"].append({"name": name, "row": row} | measure(bench, row, model, arguments))
            saved.write_text(json.dumps(run, indent=1))
            print(f"{name}: {time.monotonic() - begin:.0f} s", file=sys.stderr)

    tables = report.markdown(run)
    (arguments.out / "results.md").write_text(tables)
    report.chart(run, arguments.out / "chart.svg")
    print(tables)


if __name__ == "__main__":
    main()
