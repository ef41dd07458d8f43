"""Starting a private Ray, or joining a cluster."""

import logging
import os
import secrets
import signal
import site
import socket
import tempfile
import threading
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import psutil

from ..compat.optional import require
from ..compat.ray_address import literal_loopback
from ..errors import ConfigError, MemboundError
from ..messages import warn
from ..units import MiB
from .cleanup import cleanup

# Ray adds about 65 characters to its folder's path, and a socket's path may have 103.
_LONGEST_PARENT = 24
_CONNECT_SECONDS = 10
# Ray gives its agents a fixed 15 seconds to start, which a busy machine can miss.
_START_ATTEMPTS = 3
# Only the pages in use take memory, and what doesn't fit goes to disk.
_STORE_BYTES, _STORE_BYTES_PER_WORKER = 256 * MiB, 64 * MiB
# One for the process, because Ray reads it only once.
_TOKEN = secrets.token_hex(32)


class WorkerError(MemboundError):
    """Ray or a worker failed, and the work can't go on."""


def import_ray() -> Any:
    return require("ray", extra="ray", purpose="Running on workers")


def check_reachable(address: str | None) -> None:
    """Refuse now if Ray is missing or nothing listens at `address`. Ray isn't imported."""
    if find_spec("ray") is None:
        import_ray()
    if address in (None, "auto"):
        return
    host, _, port = str(address).rpartition(":")
    remedy = 'Give the HOST:PORT that `ray start --head` printed, or "auto", on one of its nodes.'
    if not host or "/" in host or not port.isdecimal() or int(port) > 65535:
        raise ConfigError(f'--address is "{address}", which is not HOST:PORT.', remedy)
    try:
        socket.create_connection((host.strip("[]"), int(port)), _CONNECT_SECONDS).close()
    except (OSError, UnicodeError) as error:
        raise WorkerError(f"No Ray cluster answers at {address}: {error}.", remedy) from error


@contextmanager
def join_cluster(address: str) -> Iterator[None]:
    """Leaving ends this program's workers, and nothing else of the cluster."""
    ray = import_ray()
    with _connected(ray, f"join the Ray cluster at {address}", address=address):
        yield


@contextmanager
def private_ray(workers: int, worker_bytes: int) -> Iterator[None]:
    """A Ray for this process alone, on the loopback interface, that contacts no other host.
    Its processes end with the block, or with this process if that is killed."""
    with ExitStack() as stack:
        for attempt in range(1, _START_ATTEMPTS + 1):
            try:
                stack.enter_context(_started(workers, worker_bytes))
                break
            except WorkerError:
                if attempt == _START_ATTEMPTS:
                    raise
                warn("Ray didn't start. Trying again.")
        yield


@contextmanager
def _started(workers: int, worker_bytes: int) -> Iterator[None]:
    with ExitStack() as stack:
        stack.enter_context(_environment({"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": _TOKEN}))
        ray = import_ray()
        folder = stack.enter_context(short_folder())
        # Ray's agents outlive a killed driver by a minute, and `ray.shutdown` waits for no worker.
        entrust = stack.enter_context(cleanup(folder))
        others = set(psutil.Process().children())
        connection = _connected(
            ray,
            "start Ray",
            address="local",
            num_cpus=workers,
            # Ray asks a cloud's metadata server about any TPU that it finds.
            resources={"TPU": 0},
            object_store_memory=_STORE_BYTES + workers * _STORE_BYTES_PER_WORKER,
            include_dashboard=False,
            _memory=workers * worker_bytes,
            _temp_dir=str(folder),
        )
        try:
            with _environment(private_environment(folder)):
                stack.enter_context(connection)
        finally:
            services = set(psutil.Process().children()) - others
            entrust(services)
        stack.callback(entrust, services)
        yield


def private_environment(folder: Path) -> dict[str, str]:
    """The variables for Ray processes that stay on this machine. `folder` becomes their home."""
    # Even with usage reports off, Ray asks three clouds' metadata servers where it is running,
    # unless it finds this file in the home folder.
    (folder / "ray_bootstrap_config.yaml").write_text("{}\n")
    return {
        "HOME": str(folder),
        "USERPROFILE": str(folder),
        "PYTHONUSERBASE": site.getuserbase(),
        "RAY_USAGE_STATS_ENABLED": "0",
        # Despite its name, this keeps Ray on the loopback interface on Linux too.
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    }


@contextmanager
def short_folder() -> Iterator[Path]:
    """A temporary folder whose path leaves room for Ray's sockets."""
    too_long = os.name == "posix" and len(tempfile.gettempdir()) > _LONGEST_PARENT
    with tempfile.TemporaryDirectory(
        prefix="ray-", dir="/tmp" if too_long else None, ignore_cleanup_errors=True
    ) as name:
        yield Path(name)


@contextmanager
def _connected(ray: Any, purpose: str, **options: Any) -> Iterator[None]:
    if ray.is_initialized():
        raise ConfigError("This process is connected to Ray already.", "Call ray.shutdown() first.")
    with ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():
            # Ray installs a handler, and never takes it away.
            handler = signal.getsignal(signal.SIGTERM) or signal.SIG_DFL
            stack.callback(signal.signal, signal.SIGTERM, handler)
        stack.enter_context(literal_loopback(ray))
        stack.callback(ray.shutdown)
        try:
            ray.init(logging_level=logging.ERROR, log_to_driver=False, **options)
        except Exception as error:
            # Ray has no one error for this, and raises bare Exceptions too.
            raise WorkerError(f"Could not {purpose}.", str(error).strip()) from error
        yield


@contextmanager
def _environment(values: Mapping[str, str]) -> Iterator[None]:
    before = {name: os.environ.get(name) for name in values}
    os.environ.update(values)
    try:
        yield
    finally:
        for name, value in before.items():
            if value is None:
                del os.environ[name]
            else:
                os.environ[name] = value
