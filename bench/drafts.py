"""Times replies with and without drafts. Run it as `python -m bench.drafts`; flags that it does not know go to kerf."""

import argparse
import json
import statistics
import subprocess
from pathlib import Path

from .server import Server, serving

PASSAGE = (
    "The ferry leaves the north pier at seven each morning and reaches the island before nine. Passengers with "
    "bicycles should board first, and dogs must stay on the lower deck. In winter the crossing is often rough, so the "
    "captain may wait for the tide or cancel the trip altogether. Tickets bought for a cancelled trip stay valid for "
    "thirty days, and the office by the lighthouse will refund them on request. There is no shop on the island, which "
    "means that visitors need to bring their own food and water."
)
MISSPELLED = PASSAGE.replace("Passengers", "Pasengers").replace("altogether", "altogther").replace("which", "wich")
CODE = '''def summarize(orders):
    """Return the total, the largest order and the count for each customer."""
    result = {}
    for order in orders:
        entry = result.setdefault(order["customer"], {"total": 0, "largest": 0, "count": 0})
        entry["total"] += order["amount"]
        entry["largest"] = max(entry["largest"], order["amount"])
        entry["count"] += 1
    return result
'''
# Each task's message and temperature.
TASKS = {
    "repeat": (f"Repeat this text exactly, word for word:\n\n{PASSAGE}", 0.0),
    "correct": (f"Correct the spelling in this text, and change nothing else:\n\n{MISSPELLED}", 0.0),
    "rewrite code": (f"Rename the function to summarize_orders, and show the whole code.\n\n```python\n{CODE}```", 0.0),
    "prose, sampled": ("Write a short story about a clockmaker who moves to the desert.", 0.8),
    "prose, greedy": ("Explain why rivers meander, and how that affects the towns beside them.", 0.0),
}
TOKENS = 100


def chat_ids(kerf: Path, model: str, message: str) -> list[int]:
    chat = json.dumps({"messages": [{"role": "user", "content": message}]})
    line = [str(kerf), "tokenize", model, "--chat", "--json"]
    ids: list[int] = json.loads(subprocess.check_output(line, input=chat, text=True))["tokens"]
    return ids


def seconds(server: Server, body: dict[str, object]) -> float:
    """From the reply's first token to its last."""
    times = server.token_times(**body)
    return times[-1] - times[1]


def compare(plain: Server, drafting: Server, body: dict[str, object], repeats: int) -> str:
    replies = [server.post("/v1/completions", **body) for server in (plain, drafting)]
    if replies[0]["choices"] != replies[1]["choices"]:
        raise SystemExit("drafts changed the reply")
    counters = ("accepted_tokens_total", "drafted_tokens_total")
    before = [drafting.metric(name) for name in counters]
    times: dict[Server, list[float]] = {plain: [], drafting: []}
    for turn in range(repeats):
        for server in (plain, drafting) if turn % 2 else (drafting, plain):
            times[server].append(seconds(server, body))
    accepted, drafted = ((drafting.metric(name) - old) / repeats for name, old in zip(counters, before, strict=True))
    tokens = replies[0]["usage"]["completion_tokens"]
    rates = " | ".join(f"{(tokens - 1) / statistics.median(each):.1f}" for each in times.values())
    gains = sorted(slow / fast for slow, fast in zip(times[plain], times[drafting], strict=True))
    gain = f"{statistics.median(gains):.2f} ({gains[0]:.2f} to {gains[-1]:.2f})"
    return f"{tokens} | {rates} | {gain} | {accepted:.0f} of {drafted:.0f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--kerf", type=Path, default=Path("build/kerf"))
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--draft", default="ngram")
    parser.add_argument("--repeats", type=int, default=3)
    args, flags = parser.parse_known_args()
    with (
        serving(args.kerf, args.model, "--draft", "none", *flags) as plain,
        serving(args.kerf, args.model, "--draft", args.draft, *flags) as drafting,
    ):
        print("| task | tokens | tok/s without | tok/s with | gain | accepted |\n|---|---|---|---|---|---|")
        for name, (message, temperature) in TASKS.items():
            prompt = chat_ids(args.kerf, args.model, message)
            body: dict[str, object] = {"prompt": prompt, "max_tokens": TOKENS, "temperature": temperature, "seed": 1}
            print(f"| {name} | {compare(plain, drafting, body, args.repeats)} |", flush=True)


if __name__ == "__main__":
    main()
