"""Times kerf beside llama.cpp and PyTorch on one GPU, on random weights in the shapes of real models."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from . import configs, gpu_llama
from .gpu_rows import FAMILIES, WORK, Work

# What one row may fail by, and leave the others to run.
FAILURES = (subprocess.CalledProcessError, OSError, ValueError)


def title(work: Work, phase: str) -> str:
    kept, every = (configs.read(work.shape, cut)["num_hidden_layers"] for cut in (work.cut, 1))
    words = [
        work.shape + (f" cut to {kept} of {every} layers" if kept < every else ""),
        work.quant.upper() if work.quant else "bf16",
        work.arithmetic,
        work.device == "vulkan" and "Vulkan",
        work.kv and f"{work.kv} KV",
        work.gpu_memory and f"in {work.gpu_memory / 1000:g} GB",
        work.batch > 1 and f"batch {work.batch}",
        f"{work.prompt:,}-token prompt" if phase == "prefill" else "decode",
        work.depth > Work.depth and f"at depth {work.depth:,}",
    ]
    return ", ".join(str(word) for word in words if word)


def phases(work: Work) -> list[str]:
    return [phase for phase, tokens in (("prefill", work.prompt), ("decode", work.generate)) if tokens]


@dataclass(frozen=True)
class Bench:
    program: Path
    llama_cpp: Path | None
    repeat: int
    profiles: Path | None
    scratch: Path

    def kerf(self, *words: object, flags: dict[str, object], cache: Path | None = None) -> Any:
        given = (f"--{name}={value}" for name, value in flags.items() if value is not None)
        command = [str(word) for word in (self.program, *words, "--json", *given)]
        env = os.environ | ({"KERF_CACHE": str(cache)} if cache else {})
        return json.loads(subprocess.run(command, stdout=subprocess.PIPE, env=env, check=True).stdout)

    def config(self, work: Work) -> Path:
        path = Path(tempfile.mkdtemp(dir=self.scratch), "config.json")
        path.write_text(json.dumps(configs.read(work.shape, work.cut)))
        return path

    def model(self, work: Work) -> tuple[Path, dict[str, object]]:
        """With the flags for its numbers. Where llama.cpp runs too, both read one file, which is written once."""
        flags: dict[str, object] = {"arithmetic": work.arithmetic, "kv-cache-dtype": work.kv}
        if self.llama_cpp and work.has_llama:
            return gpu_llama.write_model(self.llama_cpp, work), flags
        return self.config(work), flags | {"quant": work.quant}

    def prepare(self, works: list[Work]) -> None:
        """Writes their file and leaves their kernels in the store, and takes none of the card's memory."""
        for work in works:
            model, flags = self.model(work)
            if work.device == "cuda":
                card = self.kerf("plan", model, flags=flags | {"device": "cuda"})["device"]["fingerprint"]
                bundle = self.scratch / f"{os.getpid()}.bundle"
                flags |= {"for": card, "model": model, "max-sequences": work.batch, "draft": "none"}
                self.kerf("bundle", "export", bundle, flags=flags)
                bundle.unlink()

    def prepare_all(self, rows: dict[str, Work]) -> None:
        """A row that fails here is tried again in its turn, which reports it."""
        by_file: dict[object, list[Work]] = {}
        for work in rows.values():
            by_file.setdefault((work.shape, work.quant, work.cut), []).append(work)
        with ProcessPoolExecutor() as pool:
            for job in [pool.submit(self.prepare, works) for works in by_file.values()]:
                if error := job.exception():
                    print(error, file=sys.stderr)

    def time_kerf(self, name: str, work: Work) -> Any:
        model, flags = self.model(work)
        flags |= {"prompt": work.prompt, "generate": work.generate, "depth": work.depth, "batch": work.batch}
        flags |= {"device": work.device, "gpu-memory": work.gpu_memory, "repeat": self.repeat}
        if work.gpu_memory:  # llama-bench too keeps room only for the tokens of its test.
            flags["context"] = work.depth + max(work.prompt, work.generate) + 2
        report = self.kerf("bench", model, *(["--verbose"] if self.profiles else []), flags=flags)
        if self.profiles:
            self.profiles.mkdir(parents=True, exist_ok=True)
            (self.profiles / f"{name}.json").write_text(json.dumps(report))
        return report

    def time_llama(self, work: Work) -> dict[str, float]:
        if not self.llama_cpp or not work.has_llama:
            return {}
        return gpu_llama.tokens_a_second(self.llama_cpp, self.model(work)[0], work, self.repeat)

    def compare(self, name: str, work: Work) -> tuple[dict[str, float], bool]:
        """Prints a line for each phase. Gives kerf's rates, and whether both engines ran."""
        report, theirs, failed = {}, {}, set()
        try:
            report = self.time_kerf(name, work)
        except FAILURES as error:
            print(error, file=sys.stderr)
            failed.add("kerf")
        try:
            theirs = self.time_llama(work)
        except FAILURES as error:
            print(error, file=sys.stderr)
            failed.add("llama.cpp")
        ours = {phase: report[f"{phase}_tok_s"] for phase in phases(work) if report}
        for phase in phases(work):
            cells = [
                "failed" if engine in failed else f"{rates[phase]:,.0f}" if rates else ""
                for engine, rates in (("llama.cpp", theirs), ("kerf", ours))
            ]
            ratio = f"{ours[phase] / theirs[phase]:.2f}" if ours and theirs else ""
            share = ""
            if ours and phase == "decode":
                share = f"{report['bandwidth_share']:.0%} of {report['bandwidth_bytes_s'] / 1e12:.2f} TB/s"
                if report["hot_share"] is not None:  # Random weights may route evenly, or always alike.
                    share = f"{report['hot_share']:.0%} of the choices were hot"
            print(f"| {title(work, phase)} | {' | '.join(cells)} | {ratio} | {share} |", flush=True)
        return ours, not failed

    def compare_torch(self, work: Work, phase: str, ours: float) -> None:
        from .gpu_torch import tokens_a_second  # Importing PyTorch takes seconds.

        rows, context, steps = work.prompt, work.prompt, 3
        if phase == "decode":
            rows, context, steps = 1, work.depth + work.generate // 2, work.generate
        theirs = tokens_a_second(self.config(work), work.batch, rows, context, steps)
        print(f"| {title(work, phase)} | {theirs:,.0f} | {ours:,.0f} | {ours / theirs:.2f} |", flush=True)

    def time_starts(self) -> None:
        work = WORK["1b"]
        flags: dict[str, object] = {"device": "cuda", "prompt": 8, "generate": 0, "repeat": 1}
        for state in ("an empty store", "its code in the store"):
            start = time.perf_counter()
            self.kerf("bench", self.config(work), flags=flags, cache=self.scratch / "store")
            seconds = time.perf_counter() - start
            print(f"{work.shape}, from start through a first token to exit, {state}: {seconds:.1f} s", flush=True)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m bench.gpu", description=__doc__)
    parser.add_argument("--kerf", type=Path, default=Path("build/kerf"), metavar="PATH")
    parser.add_argument("--rows", nargs="+", choices=[*WORK, "families", "start"], default=[*WORK, "start"])
    parser.add_argument("--no-torch", action="store_true", help="leave PyTorch out")
    parser.add_argument("--llama-cpp", type=Path, metavar="FOLDER", help="its source, with a CUDA build in build/")
    parser.add_argument("--cut", type=int, default=1, metavar="N", help="keep one in N layers and vocabulary rows")
    parser.add_argument("--repeat", type=int, default=3, metavar="N", help="samples of each phase")
    parser.add_argument("--only", choices=["prepare", "time"], help="preparing writes files and compiles kernels")
    parser.add_argument("--profiles", type=Path, metavar="FOLDER", help="keep kerf's time by launch for each row")
    arguments = parser.parse_args()
    if min(arguments.cut, arguments.repeat) < 1:
        parser.error("--cut and --repeat must be at least 1")
    return arguments


def chosen_rows(names: list[str], cut: int) -> dict[str, Work]:
    """A row with a limit on memory is never cut, or it would fit."""
    rows = {name: WORK[name] for row in names for name in (FAMILIES if row == "families" else [row]) if name in WORK}
    return {name: work if work.gpu_memory else replace(work, cut=max(work.cut, cut)) for name, work in rows.items()}


def main() -> None:
    arguments = parse_arguments()
    rows = chosen_rows(arguments.rows, arguments.cut)
    with tempfile.TemporaryDirectory() as scratch:
        bench = Bench(arguments.kerf, arguments.llama_cpp, arguments.repeat, arguments.profiles, Path(scratch))
        if arguments.only != "time":
            bench.prepare_all(rows)
        if arguments.only == "prepare":
            return
        if "start" in arguments.rows:
            bench.time_starts()
        print("\n| work, in tok/s | llama.cpp | kerf | ratio | of the measured bandwidth |\n|---|---:|---:|---:|---|")
        results = {name: bench.compare(name, work) for name, work in rows.items()}
        # PyTorch goes last, since it keeps the memory that it has used.
        if beside_torch := [name for name, work in rows.items() if work.has_torch and not arguments.no_torch]:
            print("\n| work, in tok/s | PyTorch | kerf | ratio |\n|---|---:|---:|---:|")
        for name in beside_torch:
            for phase, ours in results[name][0].items():
                bench.compare_torch(rows[name], phase, ours)
    if failed := [name for name, (_, ran) in results.items() if not ran]:
        sys.exit(f"these rows failed: {' '.join(failed)}")


if __name__ == "__main__":
    main()
