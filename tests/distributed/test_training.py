import ipaddress
import os
import signal
import threading
from contextlib import contextmanager
from dataclasses import replace

import numpy
import psutil
import pytest
from thinc.api import fix_random_seed

from spacy_membound.corpus.examples import ExampleBatch
from spacy_membound.distributed import pool as pools
from spacy_membound.distributed.packing import add_packed
from spacy_membound.distributed.replica import Replica
from spacy_membound.distributed.resources import Request, connect
from spacy_membound.distributed.shares import split_by_tokens, trained_models
from spacy_membound.distributed.train import on_workers
from spacy_membound.distributed.trainer import ParallelTrainer
from spacy_membound.errors import ConfigError
from spacy_membound.optim.gradients import Gradients
from spacy_membound.reporting.log import LOG_NAME, read_events
from spacy_membound.training.interrupts import Interrupted, Interrupts
from spacy_membound.training.run import train
from spacy_membound.training.session import create_nlp, start_session
from spacy_membound.units import MiB
from tests.helpers import tree_rss

from .support import assert_close_models, make_config, process_of, survivors, wait_until


def take_gradients(models):
    """Every parameter's dense gradient. The models are left with none."""
    found = []
    for node in (node for model in models for node in model.walk()):
        for name in node.grad_names:
            found.append(node.get_grad(name).copy())
            node.get_grad(name).fill(0)
    return found


def check_gradient(trainer, batch):
    """Against the same pipeline's own `update`, dropout included."""
    models, expected_losses, losses = trained_models(trainer.session), {}, {}
    fix_random_seed(7)
    trainer.session.nlp.update(sorted(batch, key=len), drop=0.2, sgd=False, losses=expected_losses)
    expected = take_gradients(models)
    fix_random_seed(7)
    arrays = trainer.gradient(ExampleBatch.of(batch), 0.2, losses)
    gradients = Gradients()
    add_packed(gradients, models, arrays)
    gradients.commit()
    assert losses == pytest.approx(expected_losses, rel=1e-4)
    assert sum(wanted.any() for wanted in expected) > 10
    for found, wanted in zip(take_gradients(models), expected, strict=True):
        numpy.testing.assert_allclose(found, wanted, atol=1e-4 * abs(wanted).max() + 1e-9)
    return arrays


def check_waiting_can_be_interrupted(pool):
    worker = process_of(pool, 1)
    worker.suspend()
    call = pool.ask(pool.workers[1], "checksum")
    with pytest.raises(Interrupted), Interrupts() as interrupts, interrupts.at_once():
        threading.Timer(0.2, os.kill, (os.getpid(), signal.SIGTERM)).start()
        pool.result(call)
    worker.resume()


def test_one_and_two_workers_give_a_single_process_its_gradients(data, monkeypatch):
    config = make_config(data, **{"components.tok2vec.model.embed.rows": [20_000, 100]})
    session = start_session(create_nlp(config), config)
    examples = list(session.train_corpus(session.nlp))
    # A new classifier's last layer is zero, and passes no gradient down.
    session.nlp.update(examples, sgd=session.optimizer)
    uneven, single = [*examples[:8], *examples[-2:]], examples[3:4]
    with connect(Request(2), max_memory="1GiB") as resources:
        for size in (1, 2):
            with pools.RayPool(replace(resources, size=size), Replica, config) as pool:
                trainer = ParallelTrainer(session, pool)
                check_gradient(trainer, uneven)
                arrays = check_gradient(trainer, single)
                assert sum(array.size for array in arrays.values()) < 20_000 * 16 / 10
                if size == 2:
                    assert pool.ray.cluster_resources()["memory"] == 2 * 2**30
                    check_waiting_can_be_interrupted(pool)
                    frozen = process_of(pool, 0)
                    frozen.suspend()
                    monkeypatch.setattr(pools, "SILENCE_SECONDS", 2)
                    check_gradient(trainer, uneven)
                    assert pool.workers[0].lost
                    frozen.resume()


def test_killed_workers_lose_nothing_and_ray_stays_private(data, tmp_path, capsys):
    schedule = {"@schedules": "compounding.v1", "start": 0.01, "stop": 0.001, "compound": 0.9}
    settings = {
        "training.optimizer.learn_rate": schedule,
        "training.optimizer.use_averages": True,
        "training.accumulate_gradient": 2,
        "training.batcher.size": 9,
        "corpora.train.long_docs": "window",
        "corpora.train.max_tokens": 100,
    }
    config = make_config(data, **settings)
    others = set(psutil.Process().children(recursive=True))
    seen = {}

    @contextmanager
    def with_kills(session):
        with on_workers(config, Request(2))(session) as trainer:
            update, evaluate, pool = trainer.update, trainer.evaluate, trainer.pool

            def kill_then_update(*args):
                if trainer.totals["steps"] == 2:
                    process_of(pool, 0).kill()
                update(*args)

            def kill_then_evaluate():
                if trainer.totals["steps"] == 5:
                    process_of(pool, 1).kill()
                return evaluate()

            trainer.update, trainer.evaluate = kill_then_update, kill_then_evaluate
            yield trainer
            seen["drifts"] = trainer.totals["drifts"]
            seen["tree"] = tree_rss()
            seen["ray"] = set(psutil.Process().children(recursive=True)) - others
            seen["ends"] = {
                end.ip.removeprefix("::ffff:")
                for process in survivors(seen["ray"])
                for link in getattr(process, "net_connections", process.connections)("inet")
                for end in (link.laddr, link.raddr)
                if end
            }

    expected = train(config, tmp_path / "alone")
    result = train(config, tmp_path / "shared", trainer=with_kills)
    assert result == expected and result.last_step > 8
    start, *events = read_events(tmp_path / "shared" / LOG_NAME)
    # The budget is each process's, so the log mustn't add Ray's half a dozen together.
    peak = max(event["host"] for event in events if event["event"] == "evaluation")
    assert start["per_process"] and peak < seen["tree"] - 300 * MiB
    for model in ("model-best", "model-last"):
        assert_close_models(tmp_path / "shared" / model, tmp_path / "alone" / model)
    assert capsys.readouterr().err.count("Replacing worker") == 2
    assert seen["drifts"] == 0
    assert seen["ends"] and all(ipaddress.ip_address(ip).is_loopback for ip in seen["ends"])
    wait_until(lambda: not survivors(seen["ray"]))


@pytest.mark.parametrize(
    "lengths, n_workers, loads",
    [([9, 1, 5, 4, 1], 2, [10, 10]), ([100, 1, 1, 1], 2, [100, 3]), ([7], 3, [7, 0, 0])],
)
def test_batches_are_shared_by_tokens(lengths, n_workers, loads):
    ranks = split_by_tokens(lengths, n_workers)
    assert numpy.bincount(ranks, lengths, n_workers).tolist() == loads


@pytest.mark.parametrize(
    "settings, reason",
    [
        ({"bounded": False}, "need the reader"),
        (
            {
                "components.tok2vec.model.encode": {
                    "@architectures": "spacy.MishWindowEncoder.v2",
                    **{"width": 16, "depth": 1, "window_size": 1},
                }
            },
            "general path",
        ),
    ],
)
def test_what_workers_cannot_train_is_refused_before_ray_starts(data, settings, reason):
    with pytest.raises(ConfigError, match=reason):
        on_workers(make_config(data, **settings), Request(2))
