"""check_layers.py FILE... holds the sources to docs/architecture.md.

It fails if one of the files includes from a layer that it may not use, if a folder has too many files, or if files call
each other in a circle.
"""

import graphlib
import os
import re
import sys
from collections import Counter
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
PUBLIC = "include/kerf/"
SOURCE_SUFFIXES = {".c", ".h", ".cpp", ".cu", ".cuh"}
FOLDER_LIMIT = 26
# Recursive descent, as in the parsers of the other layers, spans files by nature.
ACYCLIC_LAYERS = ["plan", "device", "tune", "kv", "executor", "speculate", "cluster", "engine", "tools"]


def read_layers() -> dict[str, set[str]]:
    """For each folder of the table, the folders that it may include from."""
    rows = re.findall(
        r"^\| (`\S+/`[^|]*)\|[^|]*\|([^|]*)\|$", (ROOT / "docs/architecture.md").read_text(), re.MULTILINE
    )
    layers = {}
    for folders, uses in rows:
        for folder in re.findall(r"`(\S+/)`", folders):
            layers[folder] = {folder, PUBLIC, *(f"src/{name}" for name in re.findall(r"`(\S+)`", uses))}
    return {folder: {use if "." in use else use.rstrip("/") + "/" for use in uses} for folder, uses in layers.items()}


def resolve(source: Path, name: str) -> str | None:
    for folder in source.parent, ROOT / "src", ROOT / "include":
        if (folder / name).is_file():
            return os.path.relpath(folder / name, ROOT)
    return None


def faults_of(file: str, layers: dict[str, set[str]]) -> list[str]:
    allowed = next((uses for folder, uses in layers.items() if file.startswith(folder)), None)
    if allowed is None:
        return [f"{file}: its folder is not in the table of layers"] if file.startswith(("src/", "apps/")) else []
    faults = []
    for number, line in enumerate((ROOT / file).read_text().splitlines(), 1):
        match = re.match(r'\s*#\s*include\s*["<](.+?)[">]', line)
        target = match and resolve(ROOT / file, match[1])
        if target and not target.startswith(tuple(allowed)):
            faults.append(f"{file}:{number}: its layer may not use {target}")
    return faults


def crowded_folders() -> list[str]:
    sources = [path for top in ("src", "apps") for path in (ROOT / top).rglob("*") if path.suffix in SOURCE_SUFFIXES]
    counts = Counter(path.parent.relative_to(ROOT) for path in sources)
    return [f"{folder}: it has {n} source files; part them by job" for folder, n in counts.items() if n > FOLDER_LIMIT]


def call_cycles() -> list[str]:
    """A file depends on another if it names a function or a table that the other defines."""
    texts = {
        str(path.relative_to(ROOT)): re.sub(r"/\*.*?\*/", "", path.read_text(), flags=re.DOTALL)
        for layer in ACYCLIC_LAYERS
        for path in (ROOT / "src" / layer).rglob("*.c")
    }
    definition = re.compile(r"^(?!static|typedef)\w[\w *]*\b(kerf_\w+)(?:\([^;{]*\{|(?:\[\w*\])? =)", re.MULTILINE)
    home = {name: file for file, text in texts.items() for name in definition.findall(text)}
    calls = {
        file: {home[name] for name in re.findall(r"\bkerf_\w+", text) if name in home} - {file}
        for file, text in texts.items()
    }
    calls["src/device/registry.c"] |= {file for name, file in home.items() if name.endswith("_backend")}  # by a macro
    try:
        graphlib.TopologicalSorter(calls).prepare()
    except graphlib.CycleError as error:
        return ["these files call each other in a circle: " + " -> ".join(reversed(error.args[1]))]
    return []


def main(files: list[str]) -> None:
    layers = read_layers()
    if faults := [fault for file in files for fault in faults_of(file, layers)] + crowded_folders() + call_cycles():
        sys.exit("\n".join(faults))


if __name__ == "__main__":
    main(sys.argv[1:])
