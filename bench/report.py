"""Turns saved results into Markdown tables and an SVG chart."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from matplotlib import rc_context
from matplotlib.figure import Figure

Result = dict[str, Any]

TITLES = {
    "speed": "A prompt, and decoding",
    "depth": "The same at depth 4,096",
    "batch": "8 sequences decoding together at depth 128",
    "memory": "Peak memory; the bound is 1.15 times the weights, plus the KV in use, plus 100 MB",
    "start": "From the command to the first token",
}


def table(title: str, header: list[str], rows: Iterable[list[str]]) -> Iterator[str]:
    if body := list(rows):
        rule = ["---"] * 2 + ["---:"] * (len(header) - 2)
        lines = ("| " + " | ".join(row) + " |" for row in [header, rule, *body])
        yield f"### {title}\n\n" + "\n".join(lines)


def best_peer(result: Result, phase: str) -> str:
    return str(max(result["peers"], key=lambda name: result["peers"][name][phase]))


def versus(result: Result, phase: str) -> list[str]:
    """kerf's rate, every peer's with the best first, and kerf's over the best."""
    ours, rates = result["kerf"][phase], sorted(((r[phase], name) for name, r in result["peers"].items()), reverse=True)
    return [f"{ours:.1f}", ", ".join(f"{name} {rate:.1f}" for rate, name in rates), f"**{ours / rates[0][0]:.2f}**"]


def speed_row(result: Result) -> list[str]:
    share = f"{result['bandwidth_share']:.0%} of {result['bandwidth'] / 1e9:.1f} GB/s"
    return [result["shape"], result["type"], *versus(result, "prompt"), *versus(result, "decode"), share]


def batch_row(result: Result) -> list[str]:
    gain = result["kerf"]["decode"] / result["alone"]["kerf"]["decode"]
    return [result["shape"], result["type"], *versus(result, "decode"), f"{gain:.2f}"]


def memory_row(result: Result) -> list[str]:
    sizes = [f"{result[key] / 1e6:.0f}" for key in ("weight_bytes", "peak_bytes", "bound_bytes")]
    return [result["shape"], result["type"], *sizes, "yes" if result["peak_bytes"] <= result["bound_bytes"] else "no"]


def start_row(result: Result) -> list[str]:
    return [result["shape"], result["type"], f"{result['seconds']:.2f}"]


def markdown(run: dict[str, Any]) -> str:
    def of(row: str) -> list[Result]:
        return [result for result in run["results"] if result["row"] == row]

    model = ["model", "type"]
    speed = [*model, "prompt: kerf", "peers", "ratio", "decode: kerf", "peers", "ratio", "kerf reads"]
    batch = [*model, "kerf", "peers", "ratio", "kerf over one sequence"]
    memory = [*model, "weights, MB", "peak, MB", "bound, MB", "within"]
    versions = ", ".join(f"{name} {version}" for name, version in run["versions"].items())
    heading = (
        f"{run['processor']}, {run['threads']} threads, prompts of {run['prompt']} tokens. "
        f"Rates are tokens a second, and kerf's picks are {'tuned' if run['tuned'] else 'estimated'}.\n\n"
        f"{versions}. llama.cpp has `{run['features']}`"
    )
    parts = [
        heading,
        *table(TITLES["speed"], speed, map(speed_row, of("speed"))),
        *table(TITLES["depth"], speed, map(speed_row, of("depth"))),
        *table(TITLES["batch"], batch, map(batch_row, of("batch"))),
        *table(TITLES["memory"], memory, map(memory_row, of("speed"))),
        *table(TITLES["start"], [*model, "seconds"], map(start_row, of("start"))),
    ]
    return "\n\n".join(parts) + "\n"


def chart(run: dict[str, Any], path: Path) -> None:
    """Bars of kerf's speed over the best peer's, labelled with both rates."""
    results = [result for result in run["results"] if result["row"] in ("speed", "depth")]
    if not results:
        return
    labels = [f"{r['shape']} {r['type']}{', depth 4,096' if r['row'] == 'depth' else ''}" for r in results]
    figure = Figure(figsize=(10, 1.4 + 0.28 * len(results)), layout="constrained")
    figure.suptitle(f"kerf's speed over the best peer's: {run['processor']}, {run['threads']} threads")
    for axes, phase in zip(figure.subplots(1, 2, sharey=True), ("prompt", "decode"), strict=True):
        names = [best_peer(result, phase) for result in results]
        rates = [(r["kerf"][phase], r["peers"][name][phase]) for r, name in zip(results, names, strict=True)]
        bars = axes.barh(labels, [ours / theirs for ours, theirs in rates], color="#3572a5")
        notes = [f"{a / b:.2f}× ({a:.0f} against {name}'s {b:.0f})" for (a, b), name in zip(rates, names, strict=True)]
        axes.bar_label(bars, notes, padding=3, fontsize=8, backgroundcolor="white")
        axes.axvline(1, color="black", linewidth=0.8)
        axes.set(title=phase, xlim=(0, 1.9 * max(1, *(bar.get_width() for bar in bars))))
        axes.set_ylim(len(results) - 0.4, -0.6)
        axes.spines[["top", "right"]].set_visible(False)
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "kerf"}):
        figure.savefig(path, metadata={"Date": None})
