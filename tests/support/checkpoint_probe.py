"""Opens checkpoints through checkpoint_probe, and writes small ones for it."""

import json
import os
import subprocess
import tempfile
from pathlib import Path

import numpy as np

from support.paths import BUILD


class LoadError(Exception):
    def __init__(self, message, kind):
        super().__init__(message)
        self.kind = kind


def probe(model, shapes=None, *, roles=None, values=True, env=None, **options):
    """Reads the tensors in `shapes` (name -> shape). The reply gains their `values` and `encodings`, and the `log`."""
    shapes = shapes or {}
    matrices = [name for name, shape in shapes.items() if len(shape) == 2]
    vectors = [name for name, shape in shapes.items() if len(shape) == 1]
    request = {
        "model": str(model),
        "matrices": [
            {"name": n, "rows": shapes[n][0], "columns": shapes[n][1], "role": (roles or {}).get(n, "projection")}
            for n in matrices
        ],
        "vectors": [{"name": n, "size": shapes[n][0]} for n in vectors],
        **options,
    }
    with tempfile.TemporaryDirectory() as scratch:
        output = Path(scratch) / "values"
        if values:
            request["output"] = str(output)
        done = subprocess.run(
            [BUILD / "checkpoint_probe"],
            input=json.dumps(request),
            capture_output=True,
            text=True,
            env={**os.environ, "XDG_CACHE_HOME": scratch} if env is None else env,
        )
        assert done.returncode == 0, done.stderr
        reply = json.loads(done.stdout)
        if "error" in reply:
            raise LoadError(reply["error"], reply["kind"])
        numbers = np.fromfile(output, np.float32) if values else None
    reply["log"] = done.stderr
    reply["encodings"] = dict(zip(matrices, reply.pop("matrices", []), strict=True))
    reply["values"] = {}
    for name in matrices + vectors if values else []:
        size = int(np.prod(shapes[name]))
        reply["values"][name], numbers = numbers[:size].reshape(shapes[name]), numbers[size:]
    return reply


def write_json(path, value):
    path.write_text(json.dumps(value))


def write_folder(folder, tensors, config=None):
    """A safetensors checkpoint of torch tensors."""
    from safetensors.torch import save_file

    folder.mkdir(parents=True, exist_ok=True)
    write_json(folder / "config.json", config or {})
    save_file({name: tensor.contiguous() for name, tensor in tensors.items()}, folder / "model.safetensors")
    return folder
