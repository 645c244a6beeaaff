"""How the package lives in a Python process: signals, the GIL, forks, imports and the command."""

import ctypes
import sys

import tomllib
from support.installing import TINY, run, run_python
from support.paths import ROOT

OPENING = f"""
import os, signal, sys, threading, time
from quire import LLM, SamplingParams
llm = LLM({str(TINY)!r}, load_format="dummy", device="cpu", threads=1, max_num_seqs=1)
endless = SamplingParams(max_tokens=None, ignore_eos=True)
"""


def test_ctrl_c_cancels_the_batch_and_leaves_the_model_usable(site):
    # The batch would take hours, and the timer's thread can fire only if the GIL is free.
    code = """
signal.signal(signal.SIGINT, signal.default_int_handler)
threading.Timer(1, os.kill, [os.getpid(), signal.SIGINT]).start()
try:
    llm.generate(["a"] * 2, SamplingParams(n=4000, max_tokens=None, ignore_eos=True))
except KeyboardInterrupt:
    print(len(llm.generate("a", SamplingParams(ignore_eos=True))[0].outputs[0].token_ids))
"""
    assert run_python(site, OPENING + code) == "16\n"


def test_ctrl_c_is_heard_during_a_load(site, tmp_path):
    # Reading this file blocks for ever.
    code = """
import os, signal, sys, threading
from quire import LLM
os.mkfifo(sys.argv[1])
signal.signal(signal.SIGINT, signal.default_int_handler)
threading.Timer(0.5, os.kill, [os.getpid(), signal.SIGINT]).start()
try:
    LLM(sys.argv[2], load_format="dummy", device="cpu", generation_config=os.path.dirname(sys.argv[1]))
except KeyboardInterrupt:
    print("interrupted")
"""
    assert run_python(site, code, tmp_path / "generation_config.json", TINY) == "interrupted\n"


def test_the_process_ends_cleanly_with_a_call_in_progress_or_after_a_fork(site):
    code = """
if os.fork() == 0:
    try:
        llm.generate("a")
    except RuntimeError as error:
        print(error, flush=True)
    sys.exit()
print(os.wait()[1])
threading.Thread(target=llm.generate, args=(["a"] * 1000, endless, ), kwargs={"use_tqdm": False}, daemon=True).start()
time.sleep(0.3)
"""
    refusal, status = run_python(site, OPENING + code).splitlines()
    assert "after a fork" in refusal and status == "0"


def test_nothing_heavy_is_imported(site):
    code = "llm.generate('a'); print({'torch', 'numpy', 'transformers'} & sys.modules.keys())"
    assert run_python(site, OPENING + code) == "set()\n"


def test_the_command_the_library_and_the_distribution_have_one_version(quire, site):
    version = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]
    assert quire.__version__ == version and (site / "quire/py.typed").exists()
    assert run(sys.executable, "-m", "quire", "--version", cwd=site) == f"quire {version}\n"


def test_the_structs_are_laid_out_as_the_headers(quire):
    native = quire._native
    structs = {"model_info": native.Info, "params": native.Params, "text": native.Text, "event": native.Event}
    facts = []
    for name, struct in structs.items():
        facts.append(f"sizeof(quire_{name}) >= {ctypes.sizeof(struct)}")
        facts += [f"offsetof(quire_{name}, {field}) == {getattr(struct, field).offset}" for field, _ in struct._fields_]
    source = "#include <quire.h>\n" + "".join(f'_Static_assert({fact}, "{fact}");\n' for fact in facts)
    run("cc", "-I", ROOT / "include", "-fsyntax-only", "-xc", "-", input=source)
