"""Copies the public header into a release's folder without its comments, and writes layout.c beside it.

That file compiles against a later header only if each field, constant, callback and function is as it was.
"""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

HEADERS = Path(__file__).resolve().parents[1] / "include/kerf"
NEVER_GROW = {"kerf_error", "kerf_identity", "kerf_pick", "kerf_token_value", "kerf_part"}
START = """\
/* Written by scripts/freeze. */
#include <kerf/kerf.h>

#define NOW(type, field) ((type *)0)->field
#define THEN(type, field) ((struct old_##type *)0)->field
#define SAME(type, field) \\
    _Static_assert(offsetof(type, field) == offsetof(struct old_##type, field) && \\
                   __builtin_types_compatible_p(__typeof__(&NOW(type, field)), __typeof__(&THEN(type, field))), \\
                   #type "." #field " has changed")
#define FIXED(type) _Static_assert(sizeof(type) == sizeof(struct old_##type), #type " may not grow")
/* A later field would lie in the padding, which an older caller need not have zeroed. */
#define ENDS_WITH(type, field) \\
    _Static_assert(offsetof(type, field) + sizeof NOW(type, field) == sizeof(struct old_##type), #type " is padded")
#define HOLDS(condition) _Static_assert(condition, #condition)
"""


def without_comments(text: str) -> str:
    lines = re.sub(r"/\*.*?\*/", "", text, flags=re.DOTALL).splitlines()
    return "".join(f"{line.rstrip()}\n" for line in lines if line.strip())


def fields_of(body: str) -> Iterator[str]:
    body = re.sub(r"\(\*(\w+)\)\(.*?\)", r"\1", re.sub(r"\[.*?\]", "", body))
    for inner, name, plain in re.findall(r"struct \{(.*?)\} (\w+);|(\w+)[,;]", body):
        yield from (f"{name}.{field}" for field in fields_of(inner)) if inner else [plain]


def layout(text: str) -> Iterator[str]:
    text = " ".join(re.sub(r"^#.*", "", text, flags=re.MULTILINE).split())
    for body, name in re.findall(r"typedef struct \{(.*?)\} (kerf_\w+);", text):
        fields = list(fields_of(body))
        yield f"\nstruct old_{name} {{{body}}};"
        yield " ".join(f"SAME({name}, {field});" for field in fields)
        if name in NEVER_GROW:
            yield f"FIXED({name});"
        if fields[0] == "size":
            yield f"ENDS_WITH({name}, {fields[-1]});"
    yield ""
    for name, value in re.findall(r"(KERF_\w+) = ([^,}]+)", text):
        yield f"HOLDS({name} {'>=' if name.endswith('_LIMIT') else '=='} ({value.strip()}));"
    yield ""
    yield from re.findall(r"typedef \w+ \(\*\w+\)\(.*?\);", text)
    functions = re.findall(r"(KERF_API [^(]*?(\w+)\(.*?\);)", text)
    yield from (declaration for declaration, _ in functions)
    yield "\n/* The library must still export each. */\nconst void *const frozen_functions[] = {"
    yield from (f"    {name}," for _, name in functions)
    yield "};"


def main(folder: Path) -> None:
    headers = {path.name: without_comments(path.read_text()) for path in sorted(HEADERS.glob("*.h"))}
    (folder / "include/kerf").mkdir(parents=True)
    for name, text in headers.items():
        (folder / "include/kerf" / name).write_text(text)
    (folder / "layout.c").write_text(START + "".join(f"{line}\n" for line in layout("".join(headers.values()))))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
