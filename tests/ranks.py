"""Starts a program on two ranks of this machine."""

import os
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[1]
# A worker that is still there when Python exits aborts the process, but only now and then.
NO_WORKER_IS_LEFT = """
import pathlib
threads = [name.read_text() for name in pathlib.Path("/proc/self/task").glob("*/comm")]
assert "pt_gloo_runloop\\n" not in threads, threads
"""


def torchrun(*program):
    """Gives what they printed, and raises if one fails."""
    options = ["--standalone", "--local-addr=127.0.0.1", "--nproc-per-node=2"]
    command = [sys.executable, "-m", "torch.distributed.run", *options, *program]
    environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo", "PYTHONPATH": str(ROOT)}
    return subprocess.check_output(command, text=True, cwd=ROOT, env=environment, timeout=300)
