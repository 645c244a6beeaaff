"""Says which command lines of vLLM's recipes get past their flags and variables.

    git clone https://github.com/vllm-project/recipes
    .venv/bin/python tests/cli/check_recipes.py recipes

Each distinct `vllm serve` line for a family in docs/models.md runs as `quire serve` without its model, with the
variables that its code block sets. It passes if the missing model is all that is wrong, and if it asks for no parser or
mix of ranks that loading would refuse. Nothing is downloaded. The status is 1 if fewer than 160 pass.
"""

import argparse
import os
import re
import shlex
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import yaml

ROOT = Path(__file__).resolve().parents[2]
LEAST = 160
# The recipes give no architectures, so families go by their models' names.
FAMILIES = re.compile(
    r"llama|Ministral|Mistral-|Qwen2\.5|Qwen3(?!-ASR|-TTS)|gpt-oss|gemma-?4|Phi-4(?!-multi)|GLM-4|Glyph"
    r"|GLM\.md|DeepSeek-(R1|V3(?![._]2))|Kimi-(K2|Linear)|MiniMax-M2|Laguna|granite|MiniCPM5|whisper",
    re.IGNORECASE,
)
COMMAND = re.compile(r"^[^#`\n]*?vllm serve ((?:'[^']*'|[^'\n])*)", re.MULTILINE)
BEFORE_COMMENT = re.compile(r"^[^#\n]*", re.MULTILINE)
PLACEHOLDER = re.compile(r"\$\{.*?\}|\$\w+|<\w+>")
Line = tuple[tuple[str, ...], tuple[tuple[str, str], ...]]


def pages(recipes: Path) -> Iterator[tuple[Path, str]]:
    for path in sorted(recipes.glob("*/*.md")):
        yield path, path.read_text()
    for path in sorted(recipes.glob("models/*/*.yaml")):
        yield path, yaml.safe_load(path.read_text()).get("guide", "")


def lines_of(path: Path, page: str) -> Iterator[Line]:
    for block in re.sub(r"\\[ \t]*\n", " ", page).split("```")[1::2]:
        for found in COMMAND.finditer(block):
            words = shlex.split(PLACEHOLDER.sub("1", found[1].replace("<eagle3_model_name>", '"a/b"')), comments=True)
            words = words[: next((i for i, word in enumerate(words) if word in ("&", "|", ">", "2>&1")), len(words))]
            has_model = not words[0].startswith("-")
            if FAMILIES.search(words[0] if has_model and "/" in words[0] else path.name):
                before = " ".join(BEFORE_COMMENT.findall(block[: found.start(1)]))
                variables = dict(re.findall(r"\b(VLLM_\w+)=\"?([\w.-]+)", before))
                yield (words[0], *(word for word in words[has_model:] if word != "...")), tuple(variables.items())


def known_parsers() -> set[str]:
    records = "".join(path.read_text() for path in (ROOT / "src/text/dialects").rglob("*.cpp"))
    return set(re.findall(r'"(.+?)"', " ".join(re.findall(r"\.names = \{(.*?)\}", records, re.DOTALL))))


def refusal_at_load(flags: list[str], parsers: set[str]) -> str:
    text = " ".join(flags).replace("=", " ")
    for name in re.findall(r"--(?:tool.call|reasoning).parser (\S+)", text):
        if name not in parsers:
            return f"there is no parser {name}"
    sizes = dict(re.findall(r"-([tpd])(?:p|\w+.parallel.size) (?!1\b)(\d+)", text))
    return "--data-parallel-size cannot be combined with several ranks" if "d" in sizes and len(sizes) > 1 else ""


def refusal(quire: Path, line: Line, config: Path, parsers: set[str]) -> str:
    flags = list(line[0][1:])
    if "--config" in flags:
        flags[flags.index("--config") + 1] = str(config)
    variables = {name: value for name, value in os.environ.items() if not name.startswith("VLLM_")} | dict(line[1])
    flags += ["--models", "[{}]"]  # A model with no name stops it once the other flags are taken.
    log = subprocess.run([quire, "serve", *flags], env=variables, capture_output=True, text=True).stderr
    return refusal_at_load(flags, parsers) if "no MODEL is given" in log else log.splitlines()[-1].split(None, 2)[2]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("recipes", type=Path)
    parser.add_argument("--quire", type=Path, default=ROOT / "build/quire")
    arguments = parser.parse_args()
    parsers = known_parsers()
    refusals: dict[tuple[str, ...], str] = {}
    with tempfile.NamedTemporaryFile(suffix=".yaml") as file:
        for path, page in pages(arguments.recipes):
            # A line that reads a config file must pass with each that its page shows.
            configs = re.findall(r"\.yaml`.*\n+```\w*\n((?s:.*?))```", page) or [""]
            for line in lines_of(path, page):
                for config in configs if "--config" in line[0] else [""]:
                    Path(file.name).write_text(config)
                    if not refusals.get(line[0]):
                        why = refusals[line[0]] = refusal(arguments.quire, line, Path(file.name), parsers)
                        if why:
                            print(f"{path.relative_to(arguments.recipes)}: {shlex.join(line[0])}\n    {why}")
    passed = list(refusals.values()).count("")
    print(f"{passed} of {len(refusals)} lines pass")
    return int(passed < LEAST)


if __name__ == "__main__":
    sys.exit(main())
