"""Texts for comparing tokenizers."""

import random
import unicodedata

from harness import ROOT

SAMPLES = [
    "",
    " ",
    "x",
    " x",
    "  x",
    "a\nb\r\n\r\n\tc  \n ",
    "9081726 it'S\r\n WE'LL they've 3.14159, $1,000,000.00",
    "<0x41> \U00010348 a\0b \x04\x7f\x85\xa0\u180e\u2028\u3000\ufeff",
    "e\u0301 \xe9 \u1112\u1161\u11ab \ud55c a\u0301\u0323 a\u0323\u0301 \uac00\u11a7 \ufb01 \u0130 \u212b",
    "Größere Übungen für Anfänger. Příliš žluťoučký kůň. Tiếng Việt có nhiều dấu.",
    "Съешь ещё этих мягких булок. Η γρήγορη αλεπού. Բարեւ աշխարհ. გამარჯობა",
    "今天天气很好，我们去公园吧。東京は晴れです。カタカナも。오늘 날씨가 좋네요.",
    "مرحبا بالعالم ١٢٣ שלום עולם नमस्ते दुनिया १२३ สวัสดีชาวโลก வணக்கம் ሰላም",
    "🌲 👩\u200d👩\u200d👧 🇯🇵 ✈\ufe0f ½ ² Ⅷ ∑ → ▁ ▁▁x",
]
RUNS = [unit * 200_000 for unit in " \nq=7\u4e00"] + [" " * 200_000 + "x"]
FRAGMENTS = [*"aabeTtSs019  \n\n\r\t'.,-_<>|/$é\u0301\u0323一▁\xa0İ²🌲", "  ", "the", " the", "'ll", "ing"]


def random_texts(count: int, extra: list[str], wide: bool = True) -> list[str]:
    """Seeded. Wide texts also draw on all of Unicode 3.2, whose characters every implementation knows."""
    rng = random.Random(1)
    known = [c for c in map(chr, range(0x3400)) if unicodedata.ucd_3_2_0.category(c) != "Cn"]
    pools = [FRAGMENTS] * 6 + [extra or FRAGMENTS] + [known] * (2 if wide else 0)
    return ["".join(rng.choice(rng.choice(pools)) for _ in range(rng.randrange(1, 30))) for _ in range(count)]


def corpus(extra: list[str]) -> list[str]:
    """Prose, code, many scripts, and random strings that hold the `extra` texts."""
    files = [(ROOT / name).read_text() for name in ["LICENSE", "CMakeLists.txt", "src/base/os/file.c"]]
    return SAMPLES + files + random_texts(1500, extra)
