"""Text that tokenizers get wrong."""

import random
import unicodedata

AWKWARD = [
    "",
    " ",
    "  ",
    "Hello world",
    " Hello  world   ",
    "e\u0301 é ½ ² ¹²³ Ⅷ ٣٤٥ ５",
    "line\r\nline\r\n\r\n  \n\t\t\ttab \x0b\x0c\x1c\x85\u00a0\u180e\u2028\u3000 end",
    "1 12 123 1234 12345678901234567890 3.14159 1,000,000",
    "👨‍👩‍👧‍👦 🏳️‍🌈 👍🏽 🇯🇵",
    "I'm he's THEY'RE we'Ll it'ſ ''s ' d",
    "日本語のテキスト、中文。한국어 \u1100\u1161\u11a8 ภาษาไทย हिन्दी עברית العربية Кириллица",
    "▁ ▁▁marks▁ Ġ Ċ <0x0A> <0x41>",
    "\0 nul \x7f \ufeff bom \ufffd \U0010ffff",
    "def f(x):\n        return x ** 2  # $HOME ~/a|b `c` ^_^\n",
    "camelCaseWord HTTPServer İstanbul ǅ ß ﬁ Å Å \ufdfa a\u0323\u0307\u0301\u0316",
    " " * 70 + "x" + "\n" * 40 + "." * 50,
]

PIECES = [" ", " ", "  ", "\n", "\r\n", "\t", "the", "ing", "Quire", "'s", "'LL", "7", "2024", ".", "?!", "-", "▁", "é"]
BLOCKS = [
    (0, 0x7F),
    (0x80, 0x24F),
    (0x300, 0x52F),
    (0x590, 0xEFF),
    (0x2000, 0x2BFF),
    (0x3000, 0x9FFF),
    (0xAC00, 0xD7A3),
]
BLOCKS += [(0xF900, 0xFFFD), (0x1F300, 0x1FAFF), (0x10000, 0x2FFFF)]


def random_character(rng):
    """One that Unicode 14 has, since later ones are classed by each library's own tables."""
    while True:
        character = chr(rng.randint(*rng.choice(BLOCKS)))
        if unicodedata.category(character) != "Cn":
            return character


def random_texts(count, markers=()):
    rng = random.Random(1)
    makers = [lambda: rng.choice(PIECES)] * 4 + [lambda: random_character(rng)] * 3
    if markers:
        makers += [lambda: rng.choice(markers), lambda: rng.choice(markers)[:-1]]
    return ["".join(rng.choice(makers)() for _ in range(rng.randint(1, 30))) for _ in range(count)]
