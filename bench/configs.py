"""The configs of real models in shapes/, whole or cut down."""

import json
from pathlib import Path
from typing import Any

Config = dict[str, Any]

SHAPES = Path(__file__).with_name("shapes")
BY_LAYER = ("layer_types", "hybrid_override_pattern")
VOCABULARY_STEP = 128


def fewest_layers(config: Config) -> int:
    """Of those at the start that hold a layer of each kind."""
    firsts = [kinds.index(kind) for key in BY_LAYER if (kinds := config.get(key)) for kind in kinds]
    dense = config.get("first_k_dense_replace", 0) + config.get("num_dense_layers", 0)
    return int(max(1 + max([dense, *firsts]), config.get("full_attention_interval", 1)))


def read(shape: str, cut: int = 1) -> Config:
    """Keeps about one in `cut` of the layers. The vocabulary shrinks alike, so the head keeps its share of a step."""
    config: Config = json.loads((SHAPES / f"{shape}.json").read_text())
    if cut == 1:
        return config
    every = config["num_hidden_layers"]
    layers = max(every // cut, fewest_layers(config))
    vocabulary = config["vocab_size"] * layers // every // VOCABULARY_STEP * VOCABULARY_STEP
    by_layer = {key: config[key][:layers] for key in BY_LAYER if key in config}
    return config | by_layer | {"num_hidden_layers": layers, "vocab_size": vocabulary}
