"""Runs a module as the processes of one training job, which meet on 127.0.0.1."""

import contextlib
import json
import socket
import subprocess
import sys
import tempfile
from pathlib import Path


def run_together(module, count):
    """Call the module's `main(rank, addresses)` in each process, and list the results."""
    with contextlib.ExitStack() as stack:
        free = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        addresses = [f"127.0.0.1:{server.getsockname()[1]}" for server in free]
    with contextlib.ExitStack() as stack:
        folder, processes = Path(stack.enter_context(tempfile.TemporaryDirectory())), []
        for rank in range(count):
            script = (
                f"import json, pathlib, {module} as job; result = job.main({rank}, {addresses}); "
                f"pathlib.Path({str(folder / str(rank))!r}).write_text(json.dumps(result))"
            )
            command, root = [sys.executable, "-c", script], Path(__file__).parents[2]
            processes.append(stack.enter_context(subprocess.Popen(command, cwd=root)))
            stack.callback(processes[-1].kill)
        assert [process.wait(timeout=120) for process in processes] == [0] * count
        return [json.loads((folder / str(rank)).read_text()) for rank in range(count)]
