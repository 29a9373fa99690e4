"""Starts a sample's server on loopback."""

import contextlib
import os
import re
import signal
import subprocess
import sys
import time
from pathlib import Path

import requests

ROOT = Path(__file__).parents[2]
SAMPLES = ROOT / "samples/serving"


@contextlib.contextmanager
def serving(script, arguments, is_ready, environment=None):
    """Yields the server's process, which leads a session of its own."""
    command = [sys.executable, SAMPLES / script, *map(str, arguments)]
    server = subprocess.Popen(command, env=os.environ | (environment or {}), start_new_session=True)
    try:
        deadline = time.monotonic() + 180
        while True:
            assert server.poll() is None and time.monotonic() < deadline, "the server did not start"
            with contextlib.suppress(requests.ConnectionError):
                if is_ready():
                    break
            time.sleep(0.3)
        yield server
    finally:
        server.send_signal(signal.SIGINT)
        with contextlib.suppress(subprocess.TimeoutExpired):
            server.wait(30)
        with contextlib.suppress(ProcessLookupError):
            os.killpg(server.pid, signal.SIGKILL)


def ports_beyond_loopback(server):
    """The process and the port of each, among the server's own."""
    listed = subprocess.run(["ss", "-ltnpH"], capture_output=True, text=True, check=True).stdout
    sockets = re.findall(r"^\S+\s+\S+\s+\S+\s+(\S+):(\d+)\s.*?pid=(\d+)", listed, re.MULTILINE)
    own = [(host, int(port), int(pid)) for host, port, pid in sockets if os.getsid(int(pid)) == server.pid]
    assert own
    return [(pid, port) for host, port, pid in own if host not in ("127.0.0.1", "[::1]", "[::ffff:127.0.0.1]")]
