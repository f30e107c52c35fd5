"""Each newer family's published config plans, and its published template renders tools and reads their calls."""

import json
from pathlib import Path

import pytest

from bench.configs import SHAPES
from harness import Program, Tool, package_files
from template_cases import REQUESTS
from test_calls import FOLDER, HARD, PLAIN, UNWRITTEN, Template, calls_of
from test_templates import TOKENS, answers, expected, switches, write_model

TRL = package_files("trl", "1.20.0") / "trl/chat_templates"
# A shape's circuit, its makers' count of weights in billions, and its family's templates.
FAMILIES: dict[str, tuple[str, float, list[Path]]] = {
    "gpt-oss-20b": ("gpt_oss", 20.9, [FOLDER / "openai-gpt-oss-120b.jinja", TRL / "gptoss.jinja"]),
    "deepseek-v3.1": ("deepseek_v3", 671, [FOLDER / "deepseek-ai-DeepSeek-V3.1.jinja"]),
    "moonlight-16b-a3b": ("deepseek_v3", 16, []),
    "kimi-k2": ("deepseek_v3", 1026, [FOLDER / "moonshotai-Kimi-K2.jinja", FOLDER / "Kimi-K2-Thinking.jinja"]),
    "glm-4.5-air": ("glm4_moe", 106, [TRL / "glm4moe.jinja", FOLDER / "GLM-4.6.jinja"]),
    "glm-4.7-flash": ("glm4_moe_lite", 30, [FOLDER / "GLM-4.7-Flash.jinja"]),
    "nemotron-3-nano-4b": ("nemotron_h", 3.97, [FOLDER / "NVIDIA-Nemotron-Nano-v2.jinja"]),
    "nemotron-3-nano-30b-a3b": ("nemotron_h", 31.6, [FOLDER / "NVIDIA-Nemotron-3-Nano-30B-A3B-BF16.jinja"]),
    "granite-3.3-2b": ("granite", 2.53, [FOLDER / "ibm-granite-granite-3.3-2B-Instruct.jinja"]),
    "granite-4.0-h-350m": ("granitemoehybrid", 0.34, [FOLDER / "ibm-granite-granite-4.0.jinja"]),
    "qwen3-next-80b-a3b": ("qwen3_next", 80, [TRL / "qwen3_instruct_2507.jinja", TRL / "qwen3_coder_next.jinja"]),
    "lfm2-8b-a1b": ("lfm2_moe", 8.3, [FOLDER / "LFM2-8B-A1B.jinja", FOLDER / "LFM2.5-8B-A1B.jinja"]),
    "ministral-3-3b": ("mistral", 3.4, [FOLDER / "mistralai-Ministral-3-14B-Reasoning-2512.jinja"]),
    "smollm3-3b": ("smollm3", 3.08, [FOLDER / "HuggingFaceTB-SmolLM3-3B.jinja"]),
    "minimax-m2.7": ("minimax_m2", 229, [FOLDER / "MiniMax-M2.jinja"]),
}
# These print no tools, so kerf lists them. The copy of SmolLM3's is one without that part.
UNLISTED = ["deepseek-ai-DeepSeek-V3.1", "HuggingFaceTB-SmolLM3-3B"]
GENERIC_CALL = f"<tool_call>\n{json.dumps({'name': 'weather', 'arguments': PLAIN})}\n</tool_call>"
OWN_CALLS = UNWRITTEN | {"HuggingFaceTB-SmolLM3-3B": GENERIC_CALL}
TEMPLATES = {path.stem: path for _, _, paths in FAMILIES.values() for path in paths}


@pytest.mark.parametrize("device", ["cpu", "cuda_sm90a"])
@pytest.mark.parametrize("shape", FAMILIES)
def test_the_config_plans_at_its_published_size(kerf: Program, shape: str, device: str) -> None:
    circuit, billions, _ = FAMILIES[shape]
    plan = kerf.json("plan", SHAPES / f"{shape}.json", "--device", device)
    assert plan["circuit"] == circuit
    assert plan["memory"]["weight_bytes"] / 2e9 == pytest.approx(billions, rel=0.02)


@pytest.mark.parametrize("name", TEMPLATES)
def test_the_template_renders_tools_as_in_transformers(tool: Tool, tmp_path: Path, name: str) -> None:
    source, request = TEMPLATES[name].read_text(), REQUESTS["tools"]
    write_model(tmp_path, TEMPLATES[name])
    (ours,) = answers(tool("template"), [{"model": str(tmp_path / "config.json"), "request": request}])
    theirs = expected(source, request["messages"], **switches(request), **TOKENS)
    assert all(each["function"]["name"] in ours["text"] for each in request["tools"])
    if name in UNLISTED:
        assert theirs is not None
        assert "weather" not in theirs
    else:
        assert (ours["text"], ours["generic"]) == (theirs, False)


@pytest.mark.parametrize("name", UNLISTED)
def test_a_call_is_read_as_kerf_s_list_asks_for_it(tool: Tool, name: str) -> None:
    (reply,) = Template(TEMPLATES[name]).run(tool, prompt="", reply=GENERIC_CALL)
    assert (reply["content"], calls_of(reply)) == ("", [("weather", PLAIN)])


def test_tools_reach_a_template_that_takes_them_as_xml_tools(tool: Tool, tmp_path: Path) -> None:
    source = '{% if xml_tools %}<tools>{{ xml_tools }}</tools> <tool_call>{"arguments": {}}{% endif %}'
    source += "{% for message in messages %}{{ message.role }}: {{ message.content }}{% endfor %}"
    (tmp_path / "source").write_text(source)
    write_model(tmp_path, tmp_path / "source")
    request = REQUESTS["tools"]
    (ours,) = answers(tool("template"), [{"model": str(tmp_path / "config.json"), "request": request}])
    assert ours["text"] == expected(source, request["messages"], xml_tools=request["tools"])


@pytest.mark.parametrize("name", TEMPLATES)
def test_a_call_is_read_in_the_family_s_own_form(tool: Tool, name: str) -> None:
    template = Template(TEMPLATES[name])
    arguments = PLAIN if name in OWN_CALLS else HARD
    prompt, text = ("", OWN_CALLS[name]) if name in OWN_CALLS else template.calls([("weather", arguments)])
    (reply,) = template.run(tool, prompt=prompt, reply=text)
    assert (reply["content"], calls_of(reply)) == ("", [("weather", arguments)])
