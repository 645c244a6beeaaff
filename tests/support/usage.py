"""What a server's process uses. Processor time stands for the time of an answer, since CI's machines are shared."""

import contextlib
import os
import re
import resource
from pathlib import Path

MIB = 1 << 20


def cpu_seconds(server):
    fields = Path(f"/proc/{server.process.pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def warm_free_memory(size):
    """A virtual machine may give idle pages back to its host. Whoever touches one next is charged for the host's fault,
    at about seven times the usual cost. This process pays that, and frees the pages for the next to use."""
    bytearray(b"x") * size


def memory(server, kind="VmRSS"):
    status = Path(f"/proc/{server.process.pid}/status").read_text()
    return int(re.search(rf"{kind}:\s+(\d+)", status)[1]) * 1024


@contextlib.contextmanager
def memory_cap(server, extra):
    """Meanwhile the server's allocations fail once they have taken `extra` more bytes from the system."""
    pid, kind = server.process.pid, resource.RLIMIT_DATA
    before = resource.prlimit(pid, kind)
    resource.prlimit(pid, kind, (memory(server, "VmData") + extra, before[1]))
    try:
        yield
    finally:
        if server.process.poll() is None:
            resource.prlimit(pid, kind, before)
