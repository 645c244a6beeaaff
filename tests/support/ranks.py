"""A model for tests of several ranks, and what they need to watch its processes."""

import json
import re
import time
from pathlib import Path

# A test's model has random weights and no tokenizer.
FLAGS = ["--load-format", "dummy", "--skip-tokenizer-init", "--kv-cache-memory-bytes", "128M", "--threads", "1"]
ENDLESS = {"prompt": [1, 2, 3], "max_tokens": 30000, "ignore_eos": True, "stream": True}


def write_config(folder, **overrides):
    config = {
        "architectures": ["LlamaForCausalLM"],
        "vocab_size": 1001,
        "hidden_size": 256,
        "intermediate_size": 512,
        "num_hidden_layers": 2,
        "num_attention_heads": 8,
        "num_key_value_heads": 2,
        "max_position_embeddings": 32768,
        "tie_word_embeddings": True,
    }
    (folder / "config.json").write_text(json.dumps(config | overrides))
    return folder


def processes_in(log):
    """Each rank's process id."""
    return [int(pid) for pid in re.findall(r"rank \d+: process (\d+) ", log)]


def status_of(pid):
    """The fields of /proc/PID/stat from the state on, or none once the process has ended."""
    try:
        fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    except (FileNotFoundError, ProcessLookupError):
        return []
    return [] if fields[0] == "Z" else fields


def assert_all_end(pids, since):
    """Every process must end within 30 s of the monotonic time `since`."""
    while running := list(filter(status_of, pids)):
        assert time.monotonic() - since < 30, f"{running} are still running"
        time.sleep(0.05)
    print(f"every process had ended after {time.monotonic() - since:.1f} s")
