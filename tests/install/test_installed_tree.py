"""`cmake --install` and the release archives, used from another place than they were installed to."""

import importlib.metadata
import json
import re
import shlex
import shutil
import subprocess
import tarfile
from pathlib import Path

import pytest
import tomllib
from support.installing import TINY, TINY_FLAGS, install_and_move, run, run_python
from support.paths import BUILD, CHAT_MODEL, ROOT

EXAMPLES = ROOT / "examples"
STRICT_C = ["-std=c99", "-pedantic", "-Wall", "-Wextra", "-Wno-missing-field-initializers", "-Werror"]


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    return install_and_move(tmp_path_factory.mktemp("prefix"))


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    return install_and_move(tmp_path_factory.mktemp("site"), "--component", "python")


def pkg_config(prefix, *options):
    return shlex.split(run("pkg-config", *options, "quire", env={"PKG_CONFIG_PATH": str(prefix / "lib/pkgconfig")}))


def compile_c(prefix, source, program, *options):
    flags = pkg_config(prefix, "--cflags", "--libs")
    run("cc", *STRICT_C, source, *flags, f"-Wl,-rpath,{prefix}/lib", *options, "-o", program)
    return program


@pytest.fixture(scope="module")
def examples(prefix, tmp_path_factory):
    """Built through find_package, from the installed copy."""
    folder = tmp_path_factory.mktemp("examples")
    run(
        "cmake",
        "-S",
        prefix / "share/doc/quire/examples",
        "-B",
        folder,
        "-GNinja",
        f"-DCMAKE_PREFIX_PATH={prefix}",
        f"-DCMAKE_C_FLAGS={' '.join(STRICT_C)}",
    )
    run("cmake", "--build", folder)
    return folder


@pytest.mark.parametrize(("library", "option"), [("libquire.so", "--dynamic"), ("libquire.a", "--extern-only")])
def test_a_library_exports_the_headers_functions_and_nothing_else(prefix, library, option):
    declared = set(re.findall(r"^QUIRE_API .*?(quire_\w+)\(", (prefix / "include/quire.h").read_text(), re.MULTILINE))
    listing = run("nm", option, "--defined-only", "--format=just-symbols", prefix / "lib" / library)
    assert len(declared) > 20 and set(listing.split()) == declared
    documented = (ROOT / "docs/c-api.md").read_text()
    assert [name for name in declared if name not in documented] == []


def test_the_documented_packages_hold_every_library_that_is_needed(prefix):
    listed = (ROOT / "scripts/packages/run.txt").read_text().split()
    assert " ".join(listed) in (ROOT / "docs/install.md").read_text()
    provided = {Path(file).name for file in run("dpkg-query", "--listfiles", "libc6", "libgcc-s1", *listed).split()}
    for file in ("bin/quire", "lib/libquire.so"):
        dynamic = run("readelf", "--dynamic", prefix / file)
        assert set(re.findall(r"Shared library: \[(.*)\]", dynamic)) <= provided and "PATH" not in dynamic


def test_the_wheels_cuda_module_takes_nvidias_libraries_from_the_cuda_extra(site):
    extra = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]["cuda"]
    # torch has brought the same packages into the tests' environment.
    packages = [importlib.metadata.distribution(re.match(r"[\w-]+", requirement)[0]) for requirement in extra]
    libraries = {file.name: file for package in packages for file in package.files}
    (site / "nvidia").symlink_to(packages[0].locate_file("nvidia"))
    for module in site.glob("quire/lib/libquire_cuda.so"):
        [paths] = re.findall(r"runpath: \[(.*)\]", run("readelf", "--dynamic", module))
        folders = [Path(path.replace("$ORIGIN", str(module.parent))) for path in paths.split(":")]
        for name in ["libcublasLt.so.13", "libnccl.so.2"]:
            first = next(folder / name for folder in folders if (folder / name).exists())
            assert first.resolve() == libraries[name].locate().resolve()
    assert (site / "quire/lib/libquire_cuda.so").exists() == (BUILD / "libquire_cuda.so").exists()


def test_the_examples_run_through_find_package(examples):
    text = run(examples / "generate", TINY, "abc", *TINY_FLAGS, "--device=cpu")
    assert text.startswith("abc") and len(text) > 5
    assert run(examples / "generate_static", TINY, "abc", *TINY_FLAGS, "--device=cpu") == text
    question = "What is the capital of France? Answer in one word."
    flags = ["--device=cpu", "--max-model-len=96", "--override-generation-config.temperature=0"]
    assert "Paris" in run(examples / "chat", CHAT_MODEL, question, *flags)
    lines = run(examples / "score", "cross-encoder/ms-marco-MiniLM-L6-v2", "A pet", "A car", "A pet cat").splitlines()
    assert max(lines, key=lambda line: float(line.split()[0])).endswith("cat")


def test_the_static_library_links_by_the_documented_line_beside_a_programs_own_fmt(prefix, tmp_path):
    line = " ".join(flag for flag in pkg_config(prefix, "--static", "--libs-only-l") if flag != "-lquire")
    assert f"libquire.a {line}" in (ROOT / "docs/c-api.md").read_text()
    own = tmp_path / "own.cpp"
    own.write_text('#define FMT_HEADER_ONLY\n#include <fmt/format.h>\nauto own = fmt::format("{}", 1.5);\n')
    run("c++", "-c", own, "-o", tmp_path / "own.o")
    program = tmp_path / "generate"
    run(
        "cc",
        "-I",
        prefix / "include",
        EXAMPLES / "generate.c",
        tmp_path / "own.o",
        prefix / "lib/libquire.a",
        *line.split(),
        "-o",
        program,
    )
    assert "libquire" not in run("readelf", "--dynamic", program)
    assert run(program, TINY, "abc", *TINY_FLAGS, "--device=cpu").startswith("abc")


def test_the_c_tests_are_clean_under_asan_through_pkg_config(prefix, tmp_path):
    options = ["-fsanitize=address,undefined", "-fno-sanitize-recover=all", "-pthread", "-lm"]
    program = compile_c(prefix, ROOT / "tests/capi/capi_test.c", tmp_path / "capi_test", *options)
    assert "passed" in run(program, TINY.parent)


def test_the_server_the_c_abi_and_python_give_the_same_bits(prefix, site, chat_server, tmp_path):
    question = "Write a poem about the sea."
    reply = chat_server.chat(question, seed=11, max_tokens=24, temperature=0.9, logprobs=True, return_token_ids=True)
    [choice] = reply["choices"]
    logprobs = [entry["logprob"] for entry in choice["logprobs"]["content"]]
    served = [reply["system_fingerprint"], choice["token_ids"], logprobs]
    assert len(logprobs) == 24

    program = compile_c(prefix, Path(__file__).with_name("print_bits.c"), tmp_path / "print_bits")
    fingerprint, *words = run(program, CHAT_MODEL, question).split()
    assert [fingerprint, list(map(int, words[::2])), list(map(float.fromhex, words[1::2]))] == served

    code = """
import json, sys
from quire import LLM, SamplingParams
llm = LLM(sys.argv[1], device="cpu", kv_cache_memory_bytes=2**26)
chats = [[{"role": "user", "content": text}] for text in ("A neighbour in the batch.", sys.argv[2])]
result = llm.chat(chats, SamplingParams(seed=11, max_tokens=24, temperature=0.9, logprobs=0))[1]
[output] = result.outputs
logprobs = [position[token].logprob for token, position in zip(output.token_ids, output.logprobs)]
print(json.dumps([result.system_fingerprint, output.token_ids, logprobs]))
"""
    assert json.loads(run_python(site, code, CHAT_MODEL, question)) == served


def test_every_front_finds_the_modules(prefix, site, examples, tmp_path):
    """A stand-in shows which file is opened, with or without a GPU or a toolkit."""
    tree, package = (
        shutil.copytree(source, tmp_path / name, symlinks=True) for source, name in [(prefix, "tree"), (site, "site")]
    )
    for folder in (tree / "lib", package / "quire/lib"):
        assert {file.name for file in folder.glob("libquire_*.so")} == {
            file.name for file in BUILD.glob("libquire_*.so")
        }
        run("cc", "-shared", "-xc", "-", "-o", folder / "libquire_cuda.so", input="int stand_in;")
    (tmp_path / "link").symlink_to(tree / "bin/quire")
    shutil.copy(examples / "generate_static", tree / "bin")
    flags = [*TINY_FLAGS, "--device=cuda"]
    loader = ["env", "LD_LIBRARY_PATH=tree/lib"]
    python = ["env", "PYTHONPATH=site", shutil.which("python3", path=str(ROOT / ".venv/bin"))]
    commands = [
        (f"{tree}/lib", [tmp_path / "link", "bench", TINY, *flags]),
        (f"{tree}/lib", [*loader, examples / "generate", TINY, "a", *flags]),
        (f"{tree}/lib", [tree / "bin/generate_static", TINY, "a", *flags]),
        ("", [*loader, examples / "generate_static", TINY, "a", *flags]),
        (f"{package}/quire/lib", [*python, "-m", "quire", "bench", TINY, *flags]),
        (
            f"{package}/quire/lib",
            [*python, "-c", f"import quire; quire.LLM('{TINY}', load_format='dummy', device='cuda')"],
        ),
    ]
    for folder, command in commands:
        errors = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stderr
        assert f"{Path(folder, 'libquire_cuda.so')} is not Quire's CUDA module" in errors, command


def test_the_archives_are_small_reproducible_and_hold_their_licences(tmp_path):
    for folder, mask in [("first", "022"), ("second", "077")]:
        run("sh", "-c", f'umask {mask}; "$@"', "-", ROOT / "scripts/package.sh", BUILD, tmp_path / folder)
    assert (tmp_path / "first/SHA256SUMS").read_text() == (tmp_path / "second/SHA256SUMS").read_text()
    run("sha256sum", "--check", "SHA256SUMS", cwd=tmp_path / "first")

    [kit] = (tmp_path / "first").glob("*-plugin.tar.gz")
    with tarfile.open(kit) as members:
        assert {"lib/libquire_plugin.a", "include/quire/plugin.h"} <= {
            name.split("/", 1)[-1] for name in members.getnames()
        }
    archive = kit.with_name(kit.name.replace("-plugin", ""))
    assert archive.stat().st_size <= 20_000_000
    with tarfile.open(archive) as members:
        names = {name.split("/", 1)[-1] for name in members.getnames()}
    assert {"bin/quire", "lib/libquire.so", "lib/libquire.a", "share/doc/quire/LICENSE"} <= names
    assert "lib/libquire_cuda.so" not in names
    assert any((tmp_path / "first").glob("*-cuda.tar.gz")) == (BUILD / "libquire_cuda.so").exists()
    packages = (ROOT / "scripts/packages/build.txt").read_text().split()
    tools = {
        "build-essential",
        "ca-certificates",
        "ccache",
        "cmake",
        "mold",
        "ninja-build",
        "pkg-config",
        "python3-venv",
    }
    notices = [f"{name}.txt" for name in set(packages) - tools - {"libgmock-dev", "libgtest-dev"}]
    notices += ["xgrammar/LICENSE", "xgrammar/NOTICE", "xgrammar/picojson.txt", "common-licenses/Apache-2.0"]
    assert {f"share/doc/quire/third-party/{notice}" for notice in notices} <= names
