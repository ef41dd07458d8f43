import json
import os
import secrets
import signal
import socket
import subprocess
import sys
from contextlib import contextmanager
from unittest.mock import Mock

import psutil
import pytest
from typer.testing import CliRunner

from spacy_membound.cli.app import membound
from spacy_membound.distributed.cluster import (
    WorkerError,
    private_environment,
    private_ray,
    short_folder,
)
from spacy_membound.distributed.host import Host, versions
from spacy_membound.distributed.resources import Request
from spacy_membound.distributed.worker_env import WorkerEnv
from spacy_membound.errors import ConfigError
from spacy_membound.training.run import train

from .support import PATIENCE, assert_close_models, make_config, read_jsonl, survivors, wait_until

TWO_NODES = """
import sys
from ray.cluster_utils import Cluster
node = dict(num_cpus=1, memory=2**31, resources={"TPU": 0}, include_log_monitor=False)
head = dict(node, include_dashboard=False, no_monitor=True, temp_dir=sys.argv[1])
cluster = Cluster()
for settings in (head, node):
    # A busy machine can miss Ray's fixed limit on a node's start.
    for attempt in range(3):
        try:
            cluster.add_node(**settings)
            break
        except Exception:
            if attempt == 2:
                raise
print("ready", cluster.address, flush=True)
sys.stdin.read()
cluster.shutdown()
"""
# In one process, to save the time that each would take to start.
COMMANDS = """
import json, sys
from spacy_membound.cli.app import membound
for command in json.loads(sys.argv[1]):
    assert not membound(command, standalone_mode=False)
"""
BUSY_DRIVER = """
import importlib, time
from spacy_membound.distributed.resources import Request, connect
from spacy_membound.distributed.pool import RayPool
with connect(Request(1)) as resources, RayPool(resources, importlib.import_module, "time") as pool:
    call = pool.ask(pool.workers[0], "sleep", 3600)
    print("ready", flush=True)
    pool.result(call)
"""


@contextmanager
def started(script, *args, env):
    """The script's process, and what it printed after "ready". None of it outlives the block."""
    command = [sys.executable, "-c", script, *map(str, args)]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with psutil.Popen(command, env=os.environ | env, text=True, **pipes) as process:
        family = [process]
        try:
            line = next(line for line in process.stdout if line.startswith("ready"))
            family += process.children(recursive=True)
            yield family, line.split()[1:]
        finally:
            for member in survivors(family):
                member.kill()


def test_commands_join_a_cluster_of_two_nodes(data, tmp_path):
    config = make_config(data, **{"training.max_steps": 4})
    config.to_disk(path := tmp_path / "config.cfg", interpolate=False)
    train(config, tmp_path / "alone")
    model = tmp_path / "alone" / "model-last"
    # Enough for several chunks.
    texts = tmp_path / "texts.jsonl"
    texts.write_text((data / "dev.jsonl").read_text() * 160)
    token = {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": secrets.token_hex(32)}
    with short_folder() as folder:
        (folder / "ray").mkdir()
        env = {**token, **private_environment(folder), "RAY_TMPDIR": str(folder)}
        with started(TWO_NODES, folder, env=env) as (_, [address]):
            commands = [
                ["train", path, "-o", tmp_path / "shared", "--workers", 2],
                ["apply", model, texts, tmp_path / "shared.jsonl"],
                ["crossval", path, "-o", tmp_path / "folds", "--folds", 2, "--workers", 1],
            ]
            listed = [[*map(str, command), "--address", address] for command in commands]
            run = subprocess.run(
                [sys.executable, "-c", COMMANDS, json.dumps(listed)],
                env=os.environ | token,
                capture_output=True,
                encoding="utf8",
                timeout=PATIENCE,
            )
    assert run.returncode == 0, run.stderr
    # A node has one CPU, so each of the two had a worker.
    assert run.stderr.count("2 workers on the Ray cluster") == 2
    assert_close_models(tmp_path / "shared" / "model-last", model)
    alone = ["apply", str(model), str(texts), str(tmp_path / "alone.jsonl")]
    assert CliRunner().invoke(membound, alone).exit_code == 0
    rows, expected = read_jsonl(tmp_path / "shared.jsonl"), read_jsonl(tmp_path / "alone.jsonl")
    assert [row["id"] for row in rows] == list(range(21 * 160))
    assert [row["cats"] for row in rows] == [pytest.approx(r["cats"], abs=1e-5) for r in expected]
    ids = [row["id"] for row in read_jsonl(tmp_path / "folds" / "predictions.jsonl")]
    assert ids == [record["id"] for record in read_jsonl(data / "train.jsonl")]


def test_a_killed_driver_leaves_no_orphans():
    with short_folder() as folder, started(BUSY_DRIVER, env={"TMPDIR": str(folder)}) as (family, _):
        assert len(family) > 3
        family[0].kill()
        wait_until(lambda: not survivors(family))
        assert not list(folder.iterdir())


def test_a_ray_that_will_not_start_is_an_error_and_leaves_nothing(monkeypatch):
    strays = []

    def fail(**options):
        strays.append(psutil.Popen([sys.executable, "-S", "-c", "import time; time.sleep(600)"]))
        raise RuntimeError("timed out during startup")

    ray = Mock(init=fail, is_initialized=lambda: False)
    monkeypatch.setitem(sys.modules, "ray", ray)
    before = dict(os.environ)
    with pytest.raises(WorkerError, match="timed out"), private_ray(1, 2**30):
        pass
    assert [stray.wait(PATIENCE) for stray in strays] == [-signal.SIGKILL] * 3
    assert dict(os.environ) == before


def test_without_ray_the_error_gives_the_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "ray", None)
    with pytest.raises(ConfigError, match="pip install ray"):
        Request(2)


def test_nothing_imports_ray_unasked():
    modules = "spacy_membound.cli.app, spacy_membound.crossval.run"
    script = f"import sys, {modules}; sys.exit('ray' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0


@pytest.mark.parametrize("address", ["", "6379", "ray://127.0.0.1:10001", "127.0.0.1:99999"])
def test_a_malformed_address_is_refused(address):
    with pytest.raises(ConfigError, match="not HOST:PORT"):
        Request(address=address)


def test_an_address_where_nothing_listens_is_refused():
    with socket.socket() as ours, pytest.raises(WorkerError, match="No Ray cluster answers"):
        ours.bind(("127.0.0.1", 0))
        Request(address=f"127.0.0.1:{ours.getsockname()[1]}")


def test_a_worker_refuses_other_versions_and_unshared_paths(tmp_path):
    here = WorkerEnv.here(None)
    with pytest.raises(WorkerError, match="this machine has 1.0"):
        Host().prepare(here, [], {**versions(), "spacy": "1.0"}, {}, gpu=False)
    with pytest.raises(WorkerError, match="can't see .*elsewhere"):
        Host().prepare(here, [tmp_path / "elsewhere"], versions(), {}, gpu=False)
