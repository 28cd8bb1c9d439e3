"""Child processes that never outlive the sandbox."""

import socket
import subprocess
import sys
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import IO

# Asks Linux to kill the child when its parent dies, even by SIGKILL, then becomes the command.
_DIE_WITH_PARENT = (
    "import ctypes, os, sys; ctypes.CDLL(None).prctl(1, 9); os.execv(sys.argv[1], sys.argv[1:])"
)
# Linux takes the thread that started a child for its parent, so one lasting thread starts all.
_STARTER = ThreadPoolExecutor(1, "starter")


def start(
    command: Sequence[str | Path],
    output: IO[bytes] | int,
    env: Mapping[str, str] | None = None,
    cwd: Path | None = None,
) -> subprocess.Popen[bytes]:
    """Starts a child process in its own session.

    Ctrl-C then reaches only this process, which stops its children in order.
    """
    guard = [sys.executable, "-IS", "-c", _DIE_WITH_PARENT] if sys.platform == "linux" else []
    return _STARTER.submit(
        lambda: subprocess.Popen(
            [*guard, *command],
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=subprocess.STDOUT,
            env=env,
            cwd=cwd,
            start_new_session=True,
        )
    ).result()


def stop(process: subprocess.Popen[bytes]) -> None:
    """Kills the process at once, because nothing in a sandbox needs a graceful shutdown."""
    process.kill()
    process.wait()


def free_ports(count: int) -> list[int]:
    sockets = [socket.create_server(("127.0.0.1", 0)) for _ in range(count)]
    ports = [server.getsockname()[1] for server in sockets]
    for server in sockets:
        server.close()
    return ports
