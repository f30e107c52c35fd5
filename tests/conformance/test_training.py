"""New weights from PyTorch and NumPy, adapters and routed experts in the Python package, and the GRPO example."""

import re
from pathlib import Path
from typing import Any

import numpy as np
import pytest

from family_cases import CASES, tokens
from harness import ROOT, Tool
from test_python import package, python, site  # noqa: F401

PROMPT = tokens(40)
SETTINGS = {"device": "cpu", "threads": 1, "max_sequences": 4, "chunk": 16, "context": 64}


@pytest.fixture(scope="module")
def models(tmp_path_factory: pytest.TempPathFactory) -> Path:
    from tiny_models import write_case

    root = tmp_path_factory.mktemp("models")
    for name in "llama-tied", "mixtral":
        write_case(root / name, CASES[name])
    (root / "llama-tied/chat_template.jinja").write_text("{{ messages[-1].content }}")
    return root


@pytest.fixture
def api(request: pytest.FixtureRequest) -> Any:
    return request.getfixturevalue("package")


def trained(folder: Path, dtype: str = "float32") -> Any:
    import torch
    from transformers import AutoModelForCausalLM

    policy = AutoModelForCausalLM.from_pretrained(folder, dtype=getattr(torch, dtype))
    torch.manual_seed(0)
    with torch.no_grad():
        for parameter in policy.parameters():
            parameter += 0.02 * torch.randn_like(parameter)
    return policy


@pytest.mark.parametrize(
    ("name", "dtype"), [("llama-tied", "float32"), ("llama-tied", "bfloat16"), ("mixtral", "float32")]
)
def test_a_state_dict_gives_the_logits_of_a_fresh_load(
    api: Any, models: Path, tmp_path: Path, name: str, dtype: str
) -> None:
    policy = trained(models / name, dtype)
    policy.save_pretrained(tmp_path)
    with api.Model(tmp_path, quant="f32", **SETTINGS) as fresh, api.Model(models / name, **SETTINGS) as model:
        before, expected = model.generate(PROMPT, max_tokens=1), fresh.logits(PROMPT).tobytes()
        assert model.logits(PROMPT).tobytes() != expected
        model.update_weights(dict(policy.named_parameters()))
        after = model.generate(PROMPT, max_tokens=1)
        assert (after.cached_tokens, after.model_digest) == (0, model.model_digest)
        assert after.model_digest != before.model_digest
        assert model.logits(PROMPT).tobytes() == expected

        model.update_weights(models / name)
        assert model.model_digest == before.model_digest
        model.pause(release="weights")
        model.update_weights(
            {key: np.asfortranarray(value.float().numpy()) for key, value in policy.state_dict().items()}
        )
        model.resume()
        assert model.logits(PROMPT).tobytes() == expected
        with pytest.raises(api.ArgumentError, match="is missing"):
            model.update_weights(dict(list(policy.named_parameters())[:-2]))
        with pytest.raises(api.ArgumentError, match="must be float32"):
            model.update_weights(policy.double().state_dict())
        assert model.logits(PROMPT).tobytes() == expected


def test_replies_choose_their_adapters(api: Any, tool: Tool, models: Path, tmp_path: Path) -> None:
    base, paths = models / "llama-tied", {name: tmp_path / name for name in ("a", "bb")}
    for path in paths.values():
        tool("tiny_adapter")(path, base, env={"TMPDIR": str(tmp_path)})
    with api.Model(base, adapters={"a": paths["a"]}, **SETTINGS) as model:
        model.add_adapter("bb", paths["bb"])
        assert model.adapters == ["a", "bb"]
        replies = model.batch(
            [PROMPT] * 3, [{"adapter": "a"}, {"adapter": "bb"}, {}], max_tokens=3, seed=1, logits=True
        )
        assert len({reply.logits_hash for reply in replies}) == 3
        for reply, path in zip(replies, [*paths.values(), base], strict=True):
            with api.Model(path, **SETTINGS) as alone:
                assert alone.generate(PROMPT, max_tokens=3, seed=1, logits=True).logits_hash == reply.logits_hash
                assert alone.model_digest == reply.model_digest
        model.remove_adapter("a")
        with pytest.raises(api.ArgumentError, match="no adapter is named 'a'"):
            model.score(PROMPT, adapter="a")


def test_routed_experts_are_those_of_transformers(api: Any, models: Path) -> None:
    import torch
    from transformers import AutoModelForCausalLM

    with api.Model(models / "mixtral", kv_cache_dtype="f32", **SETTINGS) as model:
        reply = model.generate(PROMPT, max_tokens=6, seed=1, routed_experts=True)
        ids = reply.prompt_tokens + reply.tokens
        assert np.array_equal(model.score(ids, routed_experts=True).routed_experts, reply.routed_experts)
    oracle = AutoModelForCausalLM.from_pretrained(models / "mixtral")
    routers = oracle(torch.tensor([ids[:-1]]), output_router_logits=True).router_logits
    expected = torch.stack(routers, 1).topk(oracle.config.num_experts_per_tok).indices
    assert np.array_equal(reply.routed_experts, expected.numpy())


def test_the_example_trains(request: pytest.FixtureRequest, models: Path) -> None:
    flags = ["--steps", "2", "--prompts", "2", "--group", "4", "--rate", "1e-2"]
    with python(
        request.getfixturevalue("site"), str(ROOT / "examples/grpo.py"), str(models / "llama-tied"), *flags
    ) as run:
        output, messages = run.communicate()
    assert run.returncode == 0, messages
    gaps = [float(gap) for gap in re.findall(r"gap (\S+)", output)]
    assert len(gaps) == 2
    assert max(gaps) < 1e-3, "the second step must sample from the weights that the first one gave"
