import subprocess
import sys
import time

import psutil
import pytest
import spacy

from spacy_membound.memory.budget import Budget
from spacy_membound.memory.measure import rss
from spacy_membound.store import build, cache, costs
from spacy_membound.store.cache import open_store
from spacy_membound.store.processes import Worker
from spacy_membound.tokens import tokenizer
from spacy_membound.units import MiB

from .common import RECORDS, assert_holds

NLP = spacy.blank("en")
ROOMY = Budget(1 << 40, None, 2)


@pytest.fixture
def workers(monkeypatch):
    """The workers that a build starts, which it does here after a few small batches.
    It waits until they run, or it would be over before they had any work."""
    started, start = [], build.start_workers

    def start_and_wait(*args):
        started.extend(start(*args))
        for worker in started:
            worker._greeting.result()
        return started

    monkeypatch.setattr(build, "SOLO_CHARS", 1000)
    monkeypatch.setattr(tokenizer, "PIECE_CHARS", 500)
    monkeypatch.setattr(build, "start_workers", start_and_wait)
    return started


def test_a_worker_gives_the_same_store_and_is_gone_afterwards(path, workers, monkeypatch):
    sent, submit = [], Worker.submit
    monkeypatch.setattr(Worker, "submit", lambda *args: sent.append(args[1]) or submit(*args))
    store = open_store(path, NLP, budget=ROOMY)
    assert any(text for pieces in sent for text in pieces)
    assert [worker.failed for worker in workers] == [False]
    assert workers[0]._process.poll() is not None
    assert_holds(store, NLP, RECORDS)


def test_a_worker_that_dies_loses_nothing(path, workers, monkeypatch):
    read = cache.read_records

    def kill_midway(*args, **kwargs):
        for record in read(*args, **kwargs):
            if workers:
                workers[0]._process.kill()
            yield record

    monkeypatch.setattr(cache, "read_records", kill_midway)
    assert_holds(open_store(path, NLP, budget=ROOMY), NLP, RECORDS)
    assert workers[0].failed


def test_a_build_does_not_wait_for_a_worker_to_start(path, monkeypatch):
    monkeypatch.setattr(build, "SOLO_CHARS", 0)
    monkeypatch.setattr("spacy_membound.compat.processes._START", "import time; time.sleep(3600)")
    assert_holds(open_store(path, NLP, budget=ROOMY), NLP, RECORDS)


def test_rules_that_cannot_be_sent_are_applied_here(path, workers):
    nlp = spacy.blank("en")
    nlp.tokenizer.token_match = lambda text: text == "don't,"
    assert_holds(open_store(path, nlp, budget=ROOMY), nlp, RECORDS)
    assert not workers


def test_a_limit_on_a_large_source_starts_no_process(path, monkeypatch):
    monkeypatch.setattr(build, "SOLO_CHARS", path.stat().st_size - 1)
    monkeypatch.setattr(build, "start_workers", None)
    assert len(open_store(path, NLP, budget=ROOMY, limit=2)) >= 2


def test_a_small_source_starts_no_process(path, monkeypatch):
    monkeypatch.setattr(build, "start_workers", None)
    assert len(open_store(path, NLP, budget=ROOMY)) == len(RECORDS)


@pytest.mark.parametrize(
    "spare, threads, n", [(200, 8, 0), (400, 8, 1), (4000, 3, 2), (4000, 1, 0)]
)
def test_workers_fit_the_budget_and_the_cores(spare, threads, n):
    budget = Budget(rss() + spare * MiB, None, threads)
    assert costs.count_workers(budget) == n
    assert costs.build_peak(budget) < budget.max_memory


STALLED_BUILD = """
import sys, time, spacy
from spacy_membound.memory.budget import Budget
from spacy_membound.store import build, cache, writer
build.SOLO_CHARS = 0
writer.StoreWriter.add = lambda *args: (print(flush=True), time.sleep(600))
cache.open_store(sys.argv[1], spacy.blank("en"), budget=Budget(1 << 40, None, 2))
"""


def test_a_killed_build_leaves_no_process_and_no_store(path, tmp_path):
    command = [sys.executable, "-c", STALLED_BUILD, str(path)]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as parent:
        try:
            parent.stdout.readline()
            (worker,) = psutil.Process(parent.pid).children()
        finally:
            parent.kill()
    deadline = time.monotonic() + 60
    with pytest.raises(psutil.NoSuchProcess):
        while time.monotonic() < deadline:
            if worker.status() == psutil.STATUS_ZOMBIE:
                raise psutil.NoSuchProcess(worker.pid)
            time.sleep(0.05)
    assert list(tmp_path.glob("cache/*/*.partial"))
    assert_holds(open_store(path, NLP), NLP, RECORDS)
    assert not list(tmp_path.glob("cache/*/*.partial"))
