"""llama.cpp's own converter, from the checkout that QUIRE_LLAMA_CPP names.

It runs in a process of its own, since it brings its own `gguf` package. That process imports PyTorch once.
"""

import json
import multiprocessing
import os
import subprocess
import sys
from pathlib import Path


class Converter:
    def __enter__(self):
        checkout = Path(os.environ.get("QUIRE_LLAMA_CPP", ""))
        assert (checkout / "convert_hf_to_gguf.py").exists(), "QUIRE_LLAMA_CPP must name a checkout of llama.cpp"
        command = [sys.executable, "-B", "-P", __file__, checkout]
        self.process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
        return self

    def __exit__(self, *_):
        self.process.communicate()

    def __call__(self, folder, path, *flags):
        """Writes `folder` to `path` in float32, without a tokenizer. `flags` are the converter's."""
        log = path.with_suffix(".log")
        arguments = [str(folder), "--outfile", str(path), "--outtype", "f32", *flags]
        print(json.dumps([str(log), arguments]), file=self.process.stdin, flush=True)
        assert self.process.stdout.readline() == "0\n", log.read_text()[-1500:]
        return path


def _leave_out_tokenizers(model_class):
    model_class.set_vocab = lambda model: model.gguf_writer.add_tokenizer_model("none")
    for subclass in model_class.__subclasses__():
        _leave_out_tokenizers(subclass)


def _convert(converter, log, arguments):
    with open(log, "w") as file:
        for stream in (sys.stdout, sys.stderr):
            os.dup2(file.fileno(), stream.fileno())
    sys.argv[1:] = arguments
    converter.main()


def _serve(checkout):
    sys.path.insert(0, checkout)
    import conversion
    import convert_hf_to_gguf
    import transformers

    conversion.load_all_models()
    _leave_out_tokenizers(conversion.ModelBase)
    transformers.AutoConfig.for_model("llama")  # Its first use takes seconds.
    # A conversion leaves settings on its classes, so each has a fresh copy of this process.
    for line in sys.stdin:
        child = multiprocessing.get_context("fork").Process(
            target=_convert, args=(convert_hf_to_gguf, *json.loads(line))
        )
        child.start()
        child.join()
        print(child.exitcode, flush=True)


if __name__ == "__main__":
    _serve(sys.argv[1])
