import re

from support.paths import ROOT


def test_the_tables_list_the_registry(probe):
    page = (ROOT / "docs/tools-and-reasoning.md").read_text()
    for flag, records in zip(["--tool-call-parser", "--reasoning-parser"], probe("registry"), strict=True):
        rows = page.split(f"| `{flag}` |")[1].split("\n\n")[0].splitlines()[2:]
        assert [re.findall("`(.+?)`", row.split("|")[1]) for row in rows] == sorted(records)
