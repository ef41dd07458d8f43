"""A small process that clears up after this one, however this one ends."""

import subprocess
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

# It acts when its standard input closes. The start time tells a process from its id's next owner.
_SCRIPT = """
import contextlib, shutil, sys
sys.path[:] = sys.argv[2:]
import psutil
for line in sys.stdin.readlines():
    pid, started = line.split()
    with contextlib.suppress(psutil.Error):
        process = psutil.Process(int(pid))
        if abs(process.create_time() - float(started)) < 2:
            process.kill()
shutil.rmtree(sys.argv[1], ignore_errors=True)
"""


@contextmanager
def cleanup(folder: Path) -> Iterator[Callable[[Iterable[psutil.Process]], None]]:
    """Yield a function that takes processes. When the block ends, or this process is killed,
    they and the descendants that they had are killed, and `folder` is removed."""
    command = [sys.executable, "-S", "-c", _SCRIPT, str(folder), *sys.path]
    # In a session of its own, so that a signal to the whole group spares it.
    with subprocess.Popen(command, stdin=subprocess.PIPE, bufsize=0, start_new_session=True) as own:

        def entrust(processes: Iterable[psutil.Process]) -> None:
            assert own.stdin is not None
            for process in processes:
                with suppress(psutil.Error, OSError):
                    for member in [process, *process.children(recursive=True)]:
                        own.stdin.write(f"{member.pid} {member.create_time()}\n".encode())

        yield entrust
