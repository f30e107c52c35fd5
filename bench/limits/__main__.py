"""Times the refusal of input past each limit, and jobs at ten times their usual size, under a memory cap of 1 GB.

Run it as `python -m bench.limits`. The exit status is 1 if a row is marked FAULT.
"""

import argparse
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from .fixture import Fixture, Outcome
from .growth import GROWTHS, Growth, borrow_tokenizer
from .refusals import REFUSALS, Refusal

REFUSAL_SECONDS = 1
SCALE = 10
SLACK = 2  # For caches and sorting.
CLOCK_SECONDS = 0.02


@contextmanager
def fresh_rig(program: Path) -> Iterator[Fixture]:
    with TemporaryDirectory() as folder:
        fixture = Fixture(program, Path(folder))
        fixture.write_model()
        yield fixture


def cost(outcome: Outcome) -> str:
    return f"{outcome.seconds:5.2f} s {outcome.peak_bytes / 1e6:4.0f} MB"


def show_refusal(program: Path, case: Refusal) -> bool:
    with fresh_rig(program) as fixture:
        outcome = case.job(fixture)
    good = case.is_met_by(outcome) and outcome.seconds < REFUSAL_SECONDS
    print(f"{case.name:38} {outcome.status:3} {cost(outcome)}  {'' if good else 'FAULT '}{outcome.message}", flush=True)
    return good


def show_growth(program: Path, model: Path, case: Growth) -> bool:
    outcomes = []
    for size in (case.usual, case.usual * SCALE):
        with fresh_rig(program) as fixture:
            borrow_tokenizer(fixture, model)
            outcomes.append(case.job(fixture, size))
    usual, large = outcomes
    faults = [outcome.message for outcome in outcomes if outcome.status not in (0, 200)]
    if large.seconds > SCALE * SLACK * max(usual.seconds, CLOCK_SECONDS) or large.peak_bytes > SCALE * usual.peak_bytes:
        faults.append("it grows faster than its input")
    print(f"{case.name:38} {case.usual:7} {cost(usual)} {cost(large)}", *(f" FAULT {f}" for f in faults), flush=True)
    return not faults


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kerf", type=Path, default=Path("build/kerf"))
    parser.add_argument("--tokenizer", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="a folder or a hub name")
    parser.add_argument("only", nargs="*", default=[""], help="run the rows whose names have one of these texts")
    args = parser.parse_args()
    refusals = [case for case in REFUSALS if any(text in case.name for text in args.only)]
    growths = [case for case in GROWTHS if any(text in case.name for text in args.only)]
    if not refusals and not growths:
        parser.error("no row has such a name")
    print(f"{'past the limit':35} status     CPU    peak  message")
    results = [show_refusal(args.kerf, case) for case in refusals]
    if growths:
        model = Path(subprocess.check_output([args.kerf, "pull", args.tokenizer], text=True).strip())
        print(f"\n{'growth':38} {'usual':>7} {'at that size':>15} {'at ten times':>15}")
        results += [show_growth(args.kerf, model, case) for case in growths]
    return 0 if all(results) else 1


sys.exit(main())
