"""The limits that one run works within."""

from dataclasses import dataclass

import psutil

from ..units import parse_bytes


@dataclass(frozen=True)
class Budget:
    """`max_memory` covers the whole process tree. `max_gpu_memory` is None on CPU."""

    max_memory: int
    max_gpu_memory: int | None
    threads: int

    @classmethod
    def resolve(
        cls, max_memory: str | int = "auto", max_gpu_memory: str | int = "auto", threads: int = 0
    ) -> "Budget":
        """Turn the user's settings into numbers for this machine."""
        host = psutil.virtual_memory().total // 2
        if max_memory != "auto":
            host = parse_bytes(max_memory)
        return cls(host, None, threads or psutil.cpu_count())

    def headroom(self) -> int:
        """The bytes that this process may still take."""
        return self.max_memory - psutil.Process().memory_info().rss
