"""Times a server's update to a random checkpoint in the page cache, and a pause: python3 -m bench.updates.

It fails unless the update gives a fresh load's log-probabilities, and a damaged checkpoint leaves them. Other arguments
go to `kerf serve`.
"""

import argparse
import json
import shutil
import tempfile
import time
from pathlib import Path
from typing import Any

from bench import random_safetensors
from bench.configs import SHAPES
from bench.server import Server, serving


def write_checkpoint(folder: Path, config_file: Path) -> None:
    config = json.loads(config_file.read_text())
    shutil.copy(config_file, folder / "config.json")
    gain, table = (config["hidden_size"],), (config["vocab_size"], config["hidden_size"])
    shapes: random_safetensors.Shapes = {"model.norm.weight": gain}
    for i in range(config["num_hidden_layers"]):
        shapes |= {f"model.layers.{i}.{norm}_layernorm.weight": gain for norm in ("input", "post_attention")}
    shapes |= {f"{module}.weight": shape for module, shape in random_safetensors.llama_matrices(config).items()}
    shapes["model.embed_tokens.weight"] = table
    if not config.get("tie_word_embeddings"):
        shapes["lm_head.weight"] = table
    random_safetensors.write(folder / "model.safetensors", shapes, 1)


def sample(server: Server) -> Any:
    reply = server.post("/v1/completions", prompt=[1, 2, 3], max_tokens=8, temperature=0, logprobs=1)
    return reply["choices"][0]["logprobs"]["token_logprobs"]


def timed(server: Server, what: str, path: str, **body: Any) -> None:
    start = time.perf_counter()
    server.post(path, **body)
    print(f"| {what} | {time.perf_counter() - start:.2f} |", flush=True)


def refuse_damaged(server: Server, folder: Path) -> None:
    with (folder / "model.safetensors").open("r+b") as file:
        file.seek(-2, 2)
        file.write(b"\xff\xff")
    try:
        server.post("/update_weights_from_disk", model_path=str(folder))
    except RuntimeError as error:
        if "not finite" in str(error):
            return
        raise
    raise SystemExit("a checkpoint with NaN was taken")


def main() -> None:
    parser = argparse.ArgumentParser("python3 -m bench.updates", description=__doc__, allow_abbrev=False)
    parser.add_argument("--kerf", type=Path, default=Path("build/kerf"), metavar="PATH")
    parser.add_argument("--config", type=Path, default=SHAPES / "llama-3.1-8b.json", help="of a Llama")
    args, flags = parser.parse_known_args()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        write_checkpoint(folder, args.config)
        print("| | seconds |\n|---|---|")
        with serving(args.kerf, folder, *flags) as server:
            fresh = sample(server)
        with serving(args.kerf, args.config, "--allow-updates", folder, *flags) as server:
            old = sample(server)
            timed(server, "update", "/update_weights_from_disk", model_path=name)
            samples = [sample(server)]
            timed(server, "release the memory", "/release_memory_occupation", tags=["weights", "kv_cache"])
            timed(server, "take it back", "/resume_memory_occupation", tags=["weights", "kv_cache"])
            samples.append(sample(server))
            refuse_damaged(server, folder)
            samples.append(sample(server))
    if old == fresh or samples != [fresh] * 3:
        raise SystemExit(f"a fresh load gives {fresh}; the old weights gave {old}, and the new ones {samples}")


if __name__ == "__main__":
    main()
