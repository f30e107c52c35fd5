"""check_layers.py FILE... fails if a file includes from a layer that docs/architecture.md does not let it use."""

import os
import re
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
PUBLIC = "include/kerf/"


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


def main(files: list[str]) -> None:
    layers = read_layers()
    if faults := [fault for file in files for fault in faults_of(file, layers)]:
        sys.exit("\n".join(faults))


if __name__ == "__main__":
    main(sys.argv[1:])
