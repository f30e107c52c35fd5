"""The manual's commands run, its C compiles, its links resolve, and its flags are the program's."""

import json
import os
import re
import shlex
import subprocess
import sys
import textwrap
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, chdir
from pathlib import Path

import pytest

from bench.server import serving
from harness import BUILD, ROOT, SMOLLM2, SMOLVLM, TIMEOUT_SECONDS, Program, Tool, flags_by_command
from pictures import photo
from seeing_model import write_seeing_model

PAGES = {
    str(path.relative_to(ROOT)): path.read_text()
    for path in [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/**/*.md"))]
}
FENCE = re.compile(r"^ *```(\w*)\n(.*?)^ *```", re.MULTILINE | re.DOTALL)

# A line that matches is run by that file, which must hold those words.
ELSEWHERE = {
    r"^make run\b": ("scripts/adopt", "make run"),
    r"^make test( |$)": ("scripts/adopt", "make test"),
    r"^make +#": ("Makefile", "run: all"),
    r"^make install": ("tests/conformance/test_install.py", '"--install"'),
    r"^make (package|wheel)": ("scripts/adopt", "make package wheel"),
    r"^pip install dist/": ("scripts/adopt", "try_pip /kerf/dist/kerf-*.whl"),
    r"^pip install git\+": ("scripts/adopt", "try_pip git+file://"),
    r"^cmake -S \. -B build -G Ninja -DKERF_TESTS=OFF": ("Makefile", "-DKERF_TESTS=OFF"),
    r"^cc examples/generate\.c": ("tests/conformance/test_install.py", '"pkg-config", "--cflags", "--libs", "kerf"'),
    r"^kerf .* --circuit circuits/": ("tests/conformance/test_extending.py", "def test_the_commands_run"),
    r"^python3 -m bench\.limits +#": ("tests/conformance/test_limits.py", "import REFUSALS"),
    r"^python3 examples/grpo\.py": ("tests/conformance/test_training.py", "examples/grpo.py"),
    r"^lm_eval --model local-completions": ("tests/conformance/test_server_evaluation.py", '"local-completions"'),
}

NOT_RUN = {
    r"^make bench": "it writes 14 GB of models and takes hours",
    r"KERF_UPDATE_GOLDEN=1": "it rewrites files of the checkout",
    r"^mpirun --host ": "it needs other hosts",
}

GPUS_NEEDED = {r"--device (cuda:0,)?cuda:1": 2, r"^kerf run .*h100\.bundle": 1}

# In order. `pull` and the example keep their real model, and `plan` reads no weights.
SMALLER = {
    r"^python3": shlex.quote(sys.executable),
    r"(?<=quantize )(\S+) \S+\.gguf": r"\1 quantized",
    r"(?<=bench\.limits )template": "'template: size'",
    r"Qwen/Qwen3\.5-4B": "hybrid",
    SMOLVLM: "seeing",
    r"(?<=bench )bench/shapes/qwen3-30b-a3b\.json": "experts/config.json -p 8 -n 2 --repeat 1",
    rf"(?<!pull )(?<!generate )({SMOLLM2}|openai-community/gpt2|\bMODEL\b|\w+\.gguf)": "dense",
}
FAMILIES = {"dense": "llama", "hybrid": "qwen3_5", "experts": "qwen3_moe"}

C_START = """\
#include <kerf/kerf.h>
#include <string.h>
extern kerf_model *model; extern kerf_engine *engine; extern kerf_request *request; extern kerf_structure *structure;
extern kerf_parser *parser; extern kerf_request_options options; extern const kerf_event *event; extern kerf_error err;
extern const kerf_part *parts; extern size_t count; extern const char *schema, *name;
"""


def blocks(page: str, language: str) -> list[str]:
    return [textwrap.dedent(text) for name, text in FENCE.findall(PAGES[page]) if name == language]


def prose(page: str) -> str:
    return FENCE.sub("", PAGES[page])


def commands(page: str) -> list[str]:
    """Those of `sh` blocks, each with the lines that continue it, and those after a prompt in plain blocks."""
    found, pending = [], ""
    for line in "".join(blocks(page, "sh")).replace("\\\n", "").splitlines():
        pending += line
        try:
            words = shlex.split(pending, comments=True)
        except ValueError:  # inside quotes
            continue
        found += [pending] if words else []
        pending = ""
    assert not pending, f"{page} leaves a quote open"
    return found + re.findall(r"^\$ (.*)", "".join(blocks(page, "")), re.MULTILINE)


def match(table: Iterable[str], line: str) -> list[str]:
    return [pattern for pattern in table if re.search(pattern, line)]


LINES = [line for page in PAGES for line in commands(page)]


class Shell:
    """A folder like a user's, in which the lines of the manual run in order."""

    def __init__(self, folder: Path, kerf: Program) -> None:
        self.folder, self.kerf, self.servers, self.address = folder, kerf, ExitStack(), ""
        backends = [device["backend"] for device in kerf.json("devices")]
        self.gpus, self.has_vulkan = backends.count("cuda"), "vulkan" in backends
        for name, target in {"build": BUILD, "bench": ROOT / "bench"}.items():
            (folder / name).symlink_to(target)
        for name in "start.txt", "prose.txt", "request.txt":
            (folder / name).write_text("The ferry leaves at seven, and the ferry leaves on time.\n")

    def run(self, line: str) -> subprocess.CompletedProcess[str]:
        variables = {"PATH": f"{BUILD}{os.pathsep}{os.environ['PATH']}", "KERF_CACHE": str(self.kerf.cache)}
        if line.startswith("curl "):
            assert "localhost:8080" in line
            assert self.address, "no server has been started"
            line = line.replace("curl ", "curl --fail-with-body ").replace("localhost:8080", self.address)
        return subprocess.run(
            ["bash", "-euo", "pipefail", "-c", line],
            input="Hello\n",
            capture_output=True,
            text=True,
            errors="replace",
            cwd=self.folder,
            env=os.environ | variables,
            timeout=TIMEOUT_SECONDS,
        )

    def serve(self, line: str) -> None:
        """In place of the last server, on a free port."""
        self.servers.close()
        model, *flags = shlex.split(line, comments=True)[2:]
        with chdir(self.folder):
            server = self.servers.enter_context(serving(self.kerf.path, model, *flags, store=self.kerf.cache))
        self.address = server.address
        with server.open("/v1/models") as listing:
            names = [entry["id"] for entry in json.load(listing)["data"]]
        assert names
        for name in set(names) - {"embedder", "reranker"}:  # which generate nothing
            assert server.post("/v1/completions", model=name, prompt="Hi", max_tokens=2)["usage"]["completion_tokens"]


@pytest.fixture(scope="module")
def shell(kerf: Program, tool: Tool, tmp_path_factory: pytest.TempPathFactory) -> Iterator[Shell]:
    folder = tmp_path_factory.mktemp("docs")
    for name, family in FAMILIES.items():
        tool("tiny_model")(folder / name, family, env={"TMPDIR": str(folder)})
    for name in "sql-adapter", "poet-adapter":
        tool("tiny_adapter")(folder / name, folder / "dense", env={"TMPDIR": str(folder)})
    write_seeing_model(folder / "seeing")
    photo(96, 64).save(folder / "photo.jpg")
    shell = Shell(folder, Program(kerf.path, folder / "cache"))
    with shell.servers:
        yield shell


@pytest.mark.parametrize("line", [line for line in LINES if not match(ELSEWHERE, line)])
def test_commands_run(shell: Shell, line: str) -> None:
    """A line may need those before it on its page."""
    for pattern in match(NOT_RUN, line):
        pytest.skip(NOT_RUN[pattern])
    if (gpus := max((GPUS_NEEDED[pattern] for pattern in match(GPUS_NEEDED, line)), default=0)) > shell.gpus:
        pytest.skip(f"GPUs needed: {gpus}")
    if "--device vulkan" in line and not shell.has_vulkan:
        pytest.skip("it needs a Vulkan device")
    assert re.match(r"(build/|kerf |echo |printf |curl |python3 -m bench\.)", line), "neither run nor listed"
    for pattern, smaller in SMALLER.items():
        line = re.sub(pattern, smaller, line)
    if re.match(r"(build/)?kerf serve ", line):
        shell.serve(line)
        return
    result = shell.run(line)
    if result.returncode and "--for cuda" in line and "KERF_NVRTC" in result.stderr:
        pytest.skip("it needs NVRTC")
    assert result.returncode == 0, f"{line}\n{result.stderr}"


def test_what_is_run_elsewhere_still_is() -> None:
    assert [(file, words) for file, words in ELSEWHERE.values() if words not in (ROOT / file).read_text()] == []


def test_each_exception_is_still_needed() -> None:
    exceptions = [*ELSEWHERE, *NOT_RUN, *GPUS_NEEDED]
    assert {pattern for line in LINES for pattern in match(exceptions, line)} == set(exceptions)


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "c")])
def test_c_compiles(page: str) -> None:
    bodies = "".join(f"void example_{i}(void) {{\n{text}}}\n" for i, text in enumerate(blocks(page, "c")))
    compiler = ["cc", "-xc", "-std=c11", "-Wall", "-Wno-unused-variable", "-Werror", "-fsyntax-only"]
    result = subprocess.run(
        [*compiler, f"-I{ROOT}/include", "-"], input=C_START + bodies, capture_output=True, text=True
    )
    assert result.returncode == 0, result.stderr


def anchors(page: str) -> set[str]:
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def links(page: str) -> list[tuple[str, str]]:
    """Each relative link's file, from the root, and anchor."""
    found = re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", re.sub(r"`[^`\n]*`", "", prose(page)))
    return [(os.path.normpath(Path(page).parent / file) if file else page, anchor) for file, anchor in found]


@pytest.mark.parametrize("page", PAGES)
def test_links_resolve(page: str) -> None:
    assert [
        (file, anchor)
        for file, anchor in links(page)
        if not (ROOT / file).exists() or (anchor and anchor not in anchors(file))
    ] == []


def test_the_readme_leads_to_every_page() -> None:
    assert set(PAGES) - {file for file, _ in links("README.md")} == {"README.md"}


def test_the_command_lines_page_has_every_flag_and_no_other(kerf: Program) -> None:
    flags = {"--help", "--version"}.union(*flags_by_command(kerf).values())
    assert set(re.findall(r"(?<![\w-])--[a-z][\w-]*", PAGES["docs/cli.md"])) == flags
