"""The limits that a Linux container or a systemd unit puts on this process."""

from collections.abc import Iterator
from pathlib import Path, PurePosixPath

# cgroup v1 writes "no limit" as the largest multiple of the page size that fits 63 bits.
_UNLIMITED = 1 << 60


def memory_limit(root: Path = Path("/")) -> int | None:
    """The tightest memory limit, in bytes, of this process's cgroup and those above it.
    `root` is the folder that holds `proc` and `sys`."""
    limits = [
        limit
        for folder in _folders(root, "memory")
        # Past memory.high the kernel throttles a process, which is no better than an end.
        for name in ("memory.max", "memory.high", "memory.limit_in_bytes")
        for limit in _numbers(folder / name)
    ]
    return min((limit for limit in limits if limit < _UNLIMITED), default=None)


def cpu_quota(root: Path = Path("/")) -> float | None:
    """The tightest CPU quota, in cores, of this process's cgroup and those above it."""
    quotas = []
    for folder in _folders(root, "cpu"):
        names = ("cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us")
        numbers = [number for name in names for number in _numbers(folder / name)]
        # With no quota ("max" or -1), only the period is left.
        if len(numbers) == 2:
            quotas.append(numbers[0] / numbers[1])
    return min(quotas, default=None)


def _folders(root: Path, controller: str) -> Iterator[Path]:
    """The folders of this process's cgroup and of its visible ancestors, v1 and v2."""
    groups = {}
    for line in _read(root / "proc/self/cgroup").splitlines():
        _, controllers, path = line.split(":", 2)
        if controller in controllers.split(","):
            groups["cgroup"] = PurePosixPath(path)
        elif not controllers:
            groups["cgroup2"] = PurePosixPath(path)
    for line in _read(root / "proc/self/mountinfo").splitlines():
        mount, _, filesystem = line.partition(" - ")
        kind, *_, options = filesystem.split(" ")
        if kind not in groups or (kind == "cgroup" and controller not in options.split(",")):
            continue
        mounted, point = mount.split()[3:5]
        folder = root / point.lstrip("/")
        yield folder
        # A container often has only its own branch mounted.
        if groups[kind].is_relative_to(mounted):
            for name in groups[kind].relative_to(mounted).parts:
                folder = folder / name
                yield folder


def _numbers(path: Path) -> list[int]:
    return [int(word) for word in _read(path).split() if word.isdigit() and int(word) > 0]


def _read(path: Path) -> str:
    try:
        return path.read_text(encoding="utf8", errors="replace")
    except OSError:
        return ""
