"""Every test in the tree is built and run, and one that does not run fails."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from support.paths import BUILD, ROOT

TESTS = ROOT / "tests"


def test_every_source_is_built():
    built = {Path(entry["file"]) for entry in json.loads((BUILD / "compile_commands.json").read_text())}
    python = "".join(file.read_text() for file in TESTS.rglob("*.py"))
    sources = [file for file in TESTS.rglob("*") if file.suffix in (".cpp", ".c")]
    # A C program or a plugin that stands for a user's is compiled by the test that names it.
    users = {file for file in sources if file.name.endswith((".c", "_plugin.cpp")) and file.name in python}
    unbuilt = [file for file in sources if file not in built | users]
    assert sources and not unbuilt


def test_every_test_program_is_run():
    listing = json.loads(subprocess.check_output(["ctest", "--show-only=json-v1"], cwd=BUILD))
    run = {Path(test["command"][0]).name for test in listing["tests"]}
    targets = subprocess.check_output(["ninja", "-t", "targets", "all"], cwd=BUILD, text=True)
    programs = set(re.findall(r"^(\w+_(?:test|fuzzer)): CXX_EXECUTABLE_LINKER", targets, re.MULTILINE))
    assert programs and programs <= run


def test_every_file_with_tests_has_a_name_that_is_collected():
    files = [file for file in TESTS.rglob("*.py") if re.search(r"^def test_", file.read_text(), re.MULTILINE)]
    assert [file for file in files if not file.name.startswith("test_")] == []


def test_a_filter_that_matches_nothing_fails():
    result = subprocess.run([BUILD / "portable_math_test", "--gtest_filter=Absent.*"], capture_output=True, text=True)
    assert result.returncode == 1 and "0 tests ran" in result.stderr


@pytest.mark.parametrize(
    ("source", "flags", "message"),
    [
        ("def test_a(): pytest.skip('no model')", [], "no test may be skipped"),
        ("@pytest.mark.skipif(True, reason='no GPU')\ndef test_a(): pass", [], "no test may be skipped"),
        ("@pytest.mark.xfail\ndef test_a(): assert False", [], "no test may be skipped"),
        ("pytest.importorskip('absent_package')", [], "no test may be skipped"),
        ("@pytest.mark.parametrize('model', [])\ndef test_a(model): pass", [], "no test may be skipped"),
        ("def check_a(): pass", [], "this file has no test"),
        ("def test_a(): pass", ["-k", "absent"], "1 deselected"),
        ("def test_a(): pass", ["--every-route"], "/v1/completions"),
    ],
)
def test_pytest_fails_where_a_test_did_not_run(source, flags, message, tmp_path):
    (tmp_path / "test_it.py").write_text(f"import pytest\n{source}\n")
    environment = os.environ | {"PYTHONPATH": str(TESTS), "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    command = [sys.executable, "-m", "pytest", "-p", "support.binding", *flags]
    result = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert result.returncode != 0 and message in result.stdout
