"""Times a batch whose sequences take random LoRA adapters in turn, beside one with none: python3 -m bench.adapters.

Other arguments go to `kerf bench`.
"""

import argparse
import json
import subprocess
import tempfile
from pathlib import Path
from typing import Any

from bench import random_safetensors
from bench.configs import SHAPES


def write_adapter(folder: Path, config: dict[str, Any], rank: int, seed: int) -> None:
    shapes: random_safetensors.Shapes = {}
    for module, (rows, columns) in random_safetensors.llama_matrices(config).items():
        shapes[f"base_model.model.{module}.lora_A.weight"] = (rank, columns)
        shapes[f"base_model.model.{module}.lora_B.weight"] = (rows, rank)
    folder.mkdir()
    random_safetensors.write(folder / "adapter_model.safetensors", shapes, seed)
    (folder / "adapter_config.json").write_text(json.dumps({"peft_type": "LORA", "r": rank, "lora_alpha": rank}))


def main() -> None:
    parser = argparse.ArgumentParser("python3 -m bench.adapters", description=__doc__, allow_abbrev=False)
    parser.add_argument("--kerf", type=Path, default=Path("build/kerf"), metavar="PATH")
    parser.add_argument("--config", type=Path, default=SHAPES / "llama-3.1-8b.json", help="with Llama's matrices")
    parser.add_argument("--adapters", type=int, default=8)
    parser.add_argument("--rank", type=int, default=16)
    args, flags = parser.parse_known_args()
    usual = {"--batch": 32, "--depth": 192, "--prompt": 0, "--generate": 128, "--repeat": 3}
    flags += [f"{name}={value}" for name, value in usual.items() if not any(flag.startswith(name) for flag in flags)]
    command = [str(args.kerf), "bench", str(args.config), "--json", *flags]

    with tempfile.TemporaryDirectory() as folder:
        for i in range(args.adapters):
            write_adapter(Path(folder, str(i)), json.loads(args.config.read_text()), args.rank, i)
        adapters = [f"--lora=a{i}={folder}/{i}" for i in range(args.adapters)]
        plain, adapted = (json.loads(subprocess.check_output(line)) for line in (command, command + adapters))
    print(f"| tokens a second | no adapter | {args.adapters} of rank {args.rank} | more time |\n|---|---|---|---|")
    for part in ("prefill", "decode"):
        if before := plain.get(f"{part}_tok_s"):
            after = adapted[f"{part}_tok_s"]
            print(f"| {part} | {before:,.0f} | {after:,.0f} | {before / after - 1:.1%} |")


if __name__ == "__main__":
    main()
