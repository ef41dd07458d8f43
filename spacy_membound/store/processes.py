"""Processes that help to tokenise. Each ends with its requests, so none outlives its parent."""

import pickle
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from typing import IO, Any, cast

from ..compat.processes import start_child
from ..tokens.chunks import ChunkTokenizer
from ..tokens.rules import Rules
from ..tokens.tokenizer import Tokenised
from ..units import MiB

# thinc imports these whenever they are installed, at hundreds of MiB each.
_HEAVY = ("torch", "tensorflow", "mxnet", "cupy", "cupyx")


class Worker:
    """One process. A result is None if it failed, for whatever reason: the caller then does
    that work itself, and meets the error if there is a real one."""

    def __init__(self, rules: bytes) -> None:
        self.failed = False
        self._results: list[Future[Tokenised | None]] = []
        self._process = start_child(serve, threads=1, blocked=_HEAVY)
        self._requests = cast(IO[bytes], self._process.stdin)
        self._replies = cast(IO[bytes], self._process.stdout)
        _widen(self._requests)
        _widen(self._replies)
        self._sender, self._receiver = ThreadPoolExecutor(1), ThreadPoolExecutor(1)
        self._sender.submit(self._send, rules)
        self._greeting = self.submit([""])

    @property
    def ready(self) -> bool:
        """Whether it is running. Starting takes seconds, which the caller should not wait out."""
        return self._greeting.done() and not self.failed

    @property
    def waiting(self) -> int:
        """How many batches it has yet to finish."""
        self._results = [result for result in self._results if not result.done()]
        return len(self._results)

    def submit(self, pieces: list[str]) -> "Future[Tokenised | None]":
        self._sender.submit(self._send, pickle.dumps(pieces))
        self._results.append(self._receiver.submit(self._receive))
        return self._results[-1]

    def stop(self) -> None:
        self._process.kill()
        self._process.wait()
        self._sender.shutdown()
        self._receiver.shutdown()
        self._replies.close()
        with suppress(OSError):
            self._requests.close()

    def _send(self, data: bytes) -> None:
        # If the process is gone, `_receive` finds that out.
        with suppress(OSError):
            self._requests.write(data)
            self._requests.flush()

    def _receive(self) -> Tokenised | None:
        try:
            return pickle.load(self._replies)
        except (EOFError, OSError, ValueError, pickle.UnpicklingError):
            self.failed = True
            self._process.kill()
            return None


def start_workers(rules: Rules, n: int) -> list[Worker]:
    """Fewer than `n`, or none, if the rules can't be sent or the system has no process left."""
    workers = []
    with suppress(OSError, pickle.PicklingError, AttributeError, TypeError):
        for _ in range(n):
            workers.append(Worker(pickle.dumps(rules)))
    return workers


def serve(requests: IO[bytes], replies: IO[bytes]) -> None:
    """A worker's main loop."""
    tokenize = ChunkTokenizer(pickle.load(requests))
    with suppress(EOFError):
        while True:
            # Pickling compacts the tokens.
            replies.write(pickle.dumps(tokenize(pickle.load(requests))))
            replies.flush()


def _widen(pipe: IO[bytes]) -> None:
    """Let a whole batch fit in the pipe, so that neither end waits for the other."""
    with suppress(ImportError, AttributeError, OSError):
        import fcntl

        fcntl.fcntl(pipe.fileno(), cast(Any, fcntl).F_SETPIPE_SZ, MiB)
