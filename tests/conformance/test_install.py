"""What `cmake --install` gives serves C, C++, pkg-config, CMake, man and shells, from wherever it is moved."""

import os
import re
import shlex
import shutil
import subprocess
from pathlib import Path

import pytest

from bench.server import listening
from harness import BUILD, ROOT, SMOLLM2, HubModel, Program, flags_by_command

EXAMPLE = ROOT / "examples/generate.c"


def run(*words: object, **variables: object) -> str:
    environment = {**os.environ, **{name: str(value) for name, value in variables.items()}}
    result = subprocess.run(list(map(str, words)), capture_output=True, text=True, env=environment)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout + result.stderr


@pytest.fixture(scope="module")
def prefix(tmp_path_factory: pytest.TempPathFactory) -> Path:
    folder = tmp_path_factory.mktemp("install")
    run("cmake", "--install", BUILD, "--prefix", folder / "first")
    return (folder / "first").rename(folder / "moved")


@pytest.fixture(scope="module")
def libraries(prefix: Path) -> Path:
    return next(prefix.rglob("libkerf.so")).parent


def test_the_library_exports_the_headers_functions_and_nothing_else(prefix: Path, libraries: Path) -> None:
    headers = "".join(path.read_text() for path in (prefix / "include/kerf").iterdir())
    declared = set(re.findall(r"^KERF_API [^(]*?(\w+)\(", headers, re.MULTILINE))
    exported = {line.split()[-1] for line in run("nm", "-D", "--defined-only", libraries / "libkerf.so").splitlines()}
    assert exported == declared
    assert all(name.startswith("kerf_") for name in exported)
    assert "[libkerf.so.0]" in run("readelf", "-d", libraries / "libkerf.so")


def test_the_library_cannot_exit_or_print(libraries: Path) -> None:
    needed = set(re.findall(r" U (\w+)", run("nm", "-D", libraries / "libkerf.so")))
    assert "malloc" in needed
    assert not needed & {"exit", "_exit", "stdout", "stderr", "printf", "__printf_chk", "puts", "perror", "sigaction"}


@pytest.mark.parametrize("compiler", ["cc -xc -std=c11", "c++ -xc++ -std=c++11"])
def test_each_header_stands_alone(prefix: Path, compiler: str) -> None:
    command = f"{compiler} -Wall -Wextra -pedantic -Werror -fsyntax-only".split()
    for header in (prefix / "include/kerf").iterdir():
        run(*command, f"-I{prefix}/include", header)


def test_pkg_config_and_cmake_build_the_same_program(
    prefix: Path, libraries: Path, hub_model: HubModel, tmp_path: Path
) -> None:
    flags = run("pkg-config", "--cflags", "--libs", "kerf", PKG_CONFIG_PATH=libraries / "pkgconfig")
    run("cc", EXAMPLE, "-o", tmp_path / "plain", *shlex.split(flags))
    (tmp_path / "CMakeLists.txt").write_text(
        "cmake_minimum_required(VERSION 3.22)\nproject(user C)\nfind_package(kerf 0.1 REQUIRED)\n"
        f'add_executable(found "{EXAMPLE}")\ntarget_link_libraries(found PRIVATE kerf::kerf)\n'
    )
    run("cmake", "-S", tmp_path, "-B", tmp_path, "-G", "Ninja", f"-DCMAKE_PREFIX_PATH={prefix}")
    run("cmake", "--build", tmp_path)
    job = hub_model(SMOLLM2), "Monday, Tuesday, Wednesday,"
    text = run(tmp_path / "plain", *job, LD_LIBRARY_PATH=libraries, KERF_CACHE=tmp_path)
    assert "Thursday" in text
    assert run(tmp_path / "found", *job, KERF_CACHE=tmp_path) == text


def test_the_man_page_has_every_flag_as_an_entry(kerf: Program, prefix: Path) -> None:
    page = prefix / "share/man/man1/kerf.1"
    assert run("groff", "-man", "-Tutf8", "-ww", "-z", page) == ""
    sections = {text.split()[1].strip('"'): text for text in page.read_text().replace("\\-", "-").split("\n.SS ")[1:]}
    for command, flags in flags_by_command(kerf).items():
        assert set(re.findall(r"^\.B (?:-\w, )?(--[\w-]+)", sections[command], re.MULTILINE)) == flags


def test_the_units_command_serves(kerf: Program, prefix: Path, tmp_path: Path) -> None:
    unit = (prefix / "lib/systemd/system/kerf.service").read_text()
    (settings,) = re.findall(r"^Environment=(.*)", re.sub("%[SC]", str(tmp_path), unit), re.MULTILINE)
    (command,) = re.findall(r"^ExecStart=(.*)", unit, re.MULTILINE)
    environment = dict(setting.split("=") for setting in settings.split())
    environment |= {"KERF_ARGS": "--port 0", "PATH": str(kerf.path.parent)}
    with subprocess.Popen(f"exec {command}", shell=True, env=environment, stderr=subprocess.PIPE, text=True) as process:
        try:
            with listening(process.stderr or []).open("/api/tags") as listing:
                assert listing.read() == b'{"models":[]}'
        finally:
            process.terminate()
    assert process.returncode == 0


def test_systemd_accepts_the_unit(prefix: Path, tmp_path: Path) -> None:
    if not shutil.which("systemd-analyze"):
        pytest.skip("systemd-analyze is not installed")
    unit = (prefix / "lib/systemd/system/kerf.service").read_text()
    (tmp_path / "kerf.service").write_text(unit.replace("ExecStart=", f"ExecStart={prefix}/bin/"))
    assert "kerf.service" not in run("systemd-analyze", "verify", "--man=no", tmp_path / "kerf.service")


def complete_in_bash(prefix: Path, *words: str) -> set[str]:
    script = 'source "$0"; COMP_WORDS=("$@") COMP_CWORD=$(($# - 1)); _kerf "$1"; echo "${COMPREPLY[@]}"'
    file = prefix / "share/bash-completion/completions/kerf"
    return set(run("bash", "-c", script, file, prefix / "bin/kerf", *words).split())


def complete_in_zsh(prefix: Path, *words: str) -> set[str]:
    """With the completion system's three functions replaced by ones that print."""
    show = "{ print -l -- ${${(P)2}%%:*} }"
    script = f'_describe() {show}; compadd() {show}; words=("$@") CURRENT=$# PREFIX=$@[-1]; source "$ZSH_ARGZERO"'
    file = prefix / "share/zsh/vendor-completions/_kerf"
    return set(run("zsh", "-c", script, file, prefix / "bin/kerf", *words).split())


def test_shells_complete_commands_flags_and_choices(kerf: Program, prefix: Path) -> None:
    expected = flags_by_command(kerf)
    for complete in complete_in_bash, complete_in_zsh:
        assert complete(prefix, "") == set(expected)
        for command, flags in expected.items():
            assert complete(prefix, command, "--") == flags | {"--help"}
    assert complete_in_bash(prefix, "run", "--draft", "") == {"none", "ngram", "mtp"}
    assert complete_in_bash(prefix, "run", "--circuit", "") == set()
