"""Runs clang-format, clang-tidy, ruff and mypy over the tree, or over the paths given. It needs a finished build."""

import hashlib
import json
import os
import shlex
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from source_groups import INCLUDE, deal

ROOT = Path(__file__).resolve().parents[1]
BUILD = ROOT / "build"
# clang-tidy takes seconds a file, so a pass is remembered under a hash of all that the file includes.
PASSES = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "quire" / "clang-tidy"


@dataclass(frozen=True)
class Unit:
    source: Path
    flags: list[str]
    includes: list[Path]


def project_files(*patterns: str) -> list[Path]:
    command = ["git", "ls-files", "--cached", "--others", "--exclude-standard", *patterns]
    return [ROOT / name for name in subprocess.check_output(command, cwd=ROOT, text=True).splitlines()]


def chosen_files(*patterns: str) -> list[Path]:
    roots = [Path(argument).resolve() for argument in sys.argv[1:]] or [ROOT]
    return [file for file in project_files(*patterns) if any(file.is_relative_to(root) for root in roots)]


def includes_by_object() -> dict[str, list[Path]]:
    listing = subprocess.check_output(["ninja", "-t", "deps"], cwd=BUILD, text=True)
    blocks = [block.splitlines() for block in listing.strip().split("\n\n")]
    return {lines[0].split(": ")[0]: [BUILD / line.strip() for line in lines[1:]] for lines in blocks}


def clang_flags(words: list[str]) -> list[str]:
    flags = [word for word in words if word.startswith(("-D", "-I", "-m", "-std=", "-isystem/"))]
    for word, following in zip(words, words[1:], strict=False):
        if word == "-isystem":
            flags.append(word + following)
    return flags


def members_of(compiled: Path) -> list[Path]:
    """The sources of a group that CMake wrote, or else the source itself."""
    if compiled.parent.name != "Unity":
        return [compiled]
    return [Path(name) for name in INCLUDE.findall(compiled.read_text())]


def host_units() -> list[Unit]:
    ours = set(chosen_files("*.cpp"))
    includes = includes_by_object()
    units = []
    for entry in json.loads((BUILD / "compile_commands.json").read_text()):
        words = shlex.split(entry["command"])
        for source in ours.intersection(members_of(Path(entry["file"]))):
            units.append(Unit(source, clang_flags(words), includes[words[words.index("-o") + 1]]))
    return units


def kernel_units() -> list[Unit]:
    """nvcc's sources, which the compilation database lacks. clang reads their device code without compiling it."""
    nvcc = shutil.which("nvcc")
    if nvcc is None:
        print("nvcc is not on the PATH, so clang-tidy does not read the CUDA kernels")
        return []
    toolkit = Path(nvcc).resolve().parents[1]
    # clang 19's CUDA prelude includes a header that CUDA 13 no longer has, and lacks a load that nvcc has.
    stand_ins = BUILD / "lint"
    stand_ins.mkdir(exist_ok=True)
    (stand_ins / "texture_fetch_functions.h").write_text("template <typename T> __device__ T __ldcg(const T* from);\n")
    flags = ["-xcuda", "--cuda-host-only", "-nocudalib", f"--cuda-path={toolkit}", "-std=c++20", f"-I{ROOT / 'src'}"]
    flags += [f"-idirafter{stand_ins}", f"-isystem{toolkit}/include/cccl"]
    flags.append("-D_CG_CLUSTER_INTRINSICS_AVAILABLE")  # Cooperative groups otherwise shows clusters to nvcc alone.
    headers = project_files("src/backend/*.h", "src/backend/*.cuh", "src/runtime/*.h")
    return [Unit(source, flags, headers) for source in chosen_files("*.cu")]


@cache
def content_hash(path: Path) -> bytes:
    return hashlib.sha256(path.read_bytes()).digest()


def record_of(unit: Unit) -> Path:
    contents = b"".join(content_hash(path) for path in [ROOT / ".clang-tidy", unit.source, *unit.includes])
    return PASSES / hashlib.sha256(" ".join(unit.flags).replace(str(ROOT), "").encode() + contents).hexdigest()


def tidy(batch: list[Unit]) -> bool:
    """Reads the sources as one unit, which takes a fraction of the time."""
    *others, last = batch
    flags = dict.fromkeys(flag for unit in batch for flag in unit.flags)
    command = ["clang-tidy-19", "--quiet", str(last.source), "--", *flags]
    command += [f"-include{unit.source}" for unit in others]
    result = subprocess.run(command, cwd=BUILD, capture_output=True, text=True)
    if result.returncode == 0:
        for unit in batch:
            record_of(unit).touch()
        return True
    if others and "[clang-diagnostic-error]" in result.stdout:  # Perhaps only their names clash.
        return all([tidy(batch[: len(batch) // 2]), tidy(batch[len(batch) // 2 :])])
    print(result.stdout or result.stderr, flush=True)
    return False


def batches_of(units: list[Unit]) -> list[list[Unit]]:
    by_kind: dict[tuple[str, ...], dict[Path, Unit]] = {}
    for unit in units:
        if not record_of(unit).exists():
            # Sources for one instruction tier, or for CUDA, go together; so do the tests.
            kind = [flag for flag in unit.flags if flag.startswith(("-m", "-x", "-DQUIRE_TIER"))]
            by_kind.setdefault((unit.source.relative_to(ROOT).parts[0], *kind), {})[unit.source] = unit
    return [[alike[source] for source in group] for alike in by_kind.values() for group in deal(sorted(alike))]


def tidy_all() -> bool:
    PASSES.mkdir(parents=True, exist_ok=True)
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        return all(list(pool.map(tidy, batches_of(host_units() + kernel_units()))))


def passes(*command: str | Path) -> bool:
    return subprocess.run(command, cwd=ROOT).returncode == 0


def main() -> int:
    sources = chosen_files("*.h", "*.c", "*.cpp", "*.cu", "*.cuh")
    results = {
        "clang-format": not sources or passes("clang-format-19", "-n", "--Werror", *sources),
        "ruff check": passes(sys.executable, "-m", "ruff", "check", "--quiet", *sys.argv[1:]),
        "ruff format": passes(sys.executable, "-m", "ruff", "format", "--check", "--quiet", *sys.argv[1:]),
        "mypy": passes(sys.executable, "-m", "mypy"),
        "clang-tidy": tidy_all(),
    }
    for name, passed in results.items():
        print(f"{name}: {'clean' if passed else 'FAILED'}")
    return 0 if all(results.values()) else 1


if __name__ == "__main__":
    sys.exit(main())
