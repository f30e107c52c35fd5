"""Measures kerf under mpirun on one Linux host. Run it as `python -m bench.cluster`; unknown flags go to kerf."""

import argparse
import json
import os
import signal
import statistics
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .server import Server, listening

SHAPE = Path(__file__).with_name("shapes") / "llama-3.2-1b.json"
ADDRESSES = ("10.77.0.1", "10.77.0.2")
# Each rank notes its process id in the folder that follows.
NOTING = ["sh", "-c", 'echo $$ >"$0/$OMPI_COMM_WORLD_RANK"; exec "$@"']


@dataclass(frozen=True)
class Setup:
    kerf: Path
    model: str
    flags: list[str]
    prompt: int
    generate: int
    rounds: int
    budget: int

    def line(self, command: str, *flags: object) -> list[str]:
        return [str(self.kerf), command, self.model, "--device", "cpu", *self.flags, *map(str, flags)]

    def bench(self, launcher: list[str], phase: str, *flags: object) -> float:
        prompt, generate, repeats = (self.prompt, 0, 1) if phase == "prefill" else (0, self.generate, 3)
        line = self.line("bench", "-p", prompt, "-n", generate, "--repeat", repeats, "--json", *flags)
        return float(ask(launcher + line)[f"{phase}_tok_s"])


def ask(line: list[str]) -> Any:
    return json.loads(subprocess.check_output(line, stdin=subprocess.DEVNULL))


def mpirun(ranks: int) -> list[str]:
    return ["mpirun", "--oversubscribe", "-n", str(ranks)]


def table(*headings: str) -> None:
    print(f"\n| {' | '.join(headings)} |\n|{'---|' * len(headings)}")


def row(*cells: object) -> None:
    print(f"| {' | '.join(map(str, cells))} |", flush=True)


def speed(setup: Setup) -> None:
    """Two ranks of one thread against one process of two, in turns."""
    table("split", "phase", "one process, tok/s", "two ranks, tok/s", "share")
    for split, phase in (("layers", "prefill"), ("rows", "decode")):
        pairs = [
            (setup.bench([], phase, "-t", 2), setup.bench(mpirun(2), phase, "-t", 1, "--split", split))
            for _ in range(setup.rounds)
        ]
        alone, spread = (statistics.median(each) for each in zip(*pairs, strict=True))
        shares = sorted(two / one for one, two in pairs)
        share = f"{statistics.median(shares):.0%} ({shares[0]:.0%} to {shares[-1]:.0%})"
        row(split, phase, f"{alone:.1f}", f"{spread:.1f}", share)


@contextmanager
def serving(setup: Setup, ranks: int, *flags: object) -> Iterator[tuple[subprocess.Popen[str], list[int], Server]]:
    """Yields mpirun, each rank's process id, and the server."""
    with tempfile.TemporaryDirectory() as folder:
        line = [*mpirun(ranks), *NOTING, folder, *setup.line("serve", "--port", 0, "-t", 1, *flags)]
        with subprocess.Popen(line, stdin=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True) as job:
            assert job.stderr
            try:
                server = listening(job.stderr)
                yield job, [int((Path(folder) / str(rank)).read_text()) for rank in range(ranks)], server
            finally:
                job.terminate()


def peak_bytes(process: int) -> int:
    return 1024 * int(Path(f"/proc/{process}/status").read_text().split("VmHWM:")[1].split()[0])


def memory(setup: Setup) -> None:
    """After a whole chunk. A rank may have 1.2 times its weights, its KV and 150 MB."""
    table("split", "ranks", "weights, MB", "peak, MB", "bound, MB")
    for split, ranks in ((split, ranks) for split in ("layers", "rows") for ranks in (2, 4)):
        with serving(setup, ranks, "--split", split) as (_, processes, server):
            server.post("/v1/completions", prompt=[1] * 512, max_tokens=4)
            peaks = [peak_bytes(process) for process in processes]
        plan = ask(setup.line("plan", "--ranks", ranks, "--split", split, "--context", 516, "--json"))["ranks"]
        weights = [rank["weight_bytes"] for rank in plan]
        bounds = [1.2 * rank["weight_bytes"] + rank["kv_bytes"] + 150e6 for rank in plan]
        row(split, ranks, *(", ".join(f"{each / 1e6:.0f}" for each in sizes) for sizes in (weights, peaks, bounds)))


def cpu_seconds(process: int) -> float:
    fields = Path(f"/proc/{process}/stat").read_text().rsplit(")", 1)[1].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def loss(setup: Setup) -> None:
    table("rank 1", "its idle share of a core", "seconds to the job's end", "status")
    for name, number in (("is killed", signal.SIGKILL), ("is stopped", signal.SIGSTOP)):
        with serving(setup, 2) as (job, processes, _):
            before = cpu_seconds(processes[1])
            time.sleep(3)
            idle = (cpu_seconds(processes[1]) - before) / 3
            os.kill(processes[1], number)
            begin = time.monotonic()
            status = job.wait()
            row(name, f"{idle:.1%}", f"{time.monotonic() - begin:.1f}", status)


@contextmanager
def two_hosts(mbits: int) -> Iterator[list[str]]:
    """Two network namespaces, each with a core and a name, and only a wire between them. Yields mpirun's words."""
    names = [f"kerf{os.getpid()}{end}" for end in "ab"]
    cores = sorted(os.sched_getaffinity(0))

    def run(line: str) -> None:
        subprocess.run(line.split(), check=True)

    with ExitStack() as stack:
        for name in names:
            run(f"ip netns add {name}")
            stack.callback(run, f"ip netns delete {name}")
        run(f"ip -n {names[0]} link add wire type veth peer name wire netns {names[1]}")
        for name, address in zip(names, ADDRESSES, strict=True):
            run(f"ip -n {name} address add {address}/24 dev wire")
            run(f"ip -n {name} link set lo up")
            run(f"ip -n {name} link set wire up")
            run(f"tc -n {name} qdisc add dev wire root tbf rate {mbits}mbit burst 4kb latency 1s")
        # It stands in for ssh, and is given the host and then a command line.
        agent = Path(stack.enter_context(tempfile.TemporaryDirectory())) / "agent"
        there = f"ip netns exec {names[1]} taskset -c {cores[1]} unshare --uts"
        agent.write_text(f'#!/bin/sh\nshift\nexec {there} sh -c "hostname {names[1]}; $*"\n')
        agent.chmod(0o700)
        here = f"ip netns exec {names[0]} taskset -c {cores[0]}"
        options = f"--bind-to none --mca plm_rsh_agent {agent} --mca pml ob1 --mca btl self,tcp"
        launcher = f"{here} mpirun -n 2 --host {','.join(ADDRESSES)} --mca orte_keep_fqdn_hostnames 1 {options}".split()
        if names[1] not in subprocess.check_output([*launcher, "hostname"], stdin=subprocess.DEVNULL, text=True):
            raise SystemExit("mpirun started no rank in the second namespace")
        yield launcher


def network(setup: Setup, mbits: int) -> None:
    """Needs root. Of a frame's 1,514 bytes, TCP carries 1,448."""
    link = f"{mbits * 1448 / 1514:.0f}Mbit/s,20us"
    table("split", "phase", f"predicted for {link}, tok/s", "measured, tok/s", "error")
    with tempfile.TemporaryDirectory() as store, two_hosts(mbits) as launcher:
        os.environ["KERF_CACHE"] = store
        subprocess.run(setup.line("tune", "-t", 1, "--budget", setup.budget), check=True, stdout=subprocess.DEVNULL)
        for split in ("layers", "rows"):
            flags = ("-t", 1, "--split", split)
            plan = ask(setup.line("plan", "--ranks", 2, "--link", link, "--prompt", setup.prompt, "--json", *flags))
            for phase in ("prefill", "decode"):
                predicted, measured = plan["predicted"][f"{phase}_tok_s"], setup.bench(launcher, phase, *flags)
                row(plan["split"], phase, f"{predicted:.1f}", f"{measured:.1f}", f"{predicted / measured - 1:+.0%}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("parts", nargs="+", choices=["speed", "memory", "loss", "network"])
    parser.add_argument("--kerf", type=Path, default=Path("build/kerf"))
    parser.add_argument("--model", default=str(SHAPE), help="as kerf takes it")
    parser.add_argument("--prompt", type=int, default=2048)
    parser.add_argument("--generate", type=int, default=32)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--mbits", type=int, default=1000, help="the network's rate")
    parser.add_argument("--budget", type=int, default=120, help="seconds of tuning before a prediction")
    args, flags = parser.parse_known_args()
    os.environ.update(OMPI_ALLOW_RUN_AS_ROOT="1", OMPI_ALLOW_RUN_AS_ROOT_CONFIRM="1")
    setup = Setup(args.kerf.absolute(), args.model, flags, args.prompt, args.generate, args.rounds, args.budget)
    for part in args.parts:
        if part == "network":
            network(setup, args.mbits)
        else:
            {"speed": speed, "memory": memory, "loss": loss}[part](setup)


if __name__ == "__main__":
    main()
