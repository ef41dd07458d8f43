import json
import os
import time
from contextlib import suppress

import numpy
import psutil
import spacy
from thinc.api import Config

from tests.helpers import parameters, small_config

# Only a hang takes this long, even on a loaded machine.
PATIENCE = 600


def make_config(data, **dotted):
    settings = {
        "nlp.lang": "xx",
        "paths.train": str(data / "train.jsonl"),
        "paths.dev": str(data / "dev.jsonl"),
        "training.dropout": 0.2,
        "training.batcher.size": 5,
        "training.eval_frequency": 4,
        # With the default, Adam turns the rounding of a gradient near zero into a whole step.
        "training.optimizer.eps": 1e-4,
    }
    return Config(small_config(**{**settings, **dotted})).copy()


def assert_close_models(actual, expected):
    found, wanted = parameters(spacy.load(actual)), parameters(spacy.load(expected))
    assert found.keys() == wanted.keys()
    for key in wanted:
        numpy.testing.assert_allclose(found[key], wanted[key], atol=2e-5, err_msg=str(key))


def read_jsonl(path):
    return [json.loads(line) for line in path.read_text(encoding="utf8").splitlines()]


def process_of(pool, rank):
    call = pool.workers[rank].actor.__ray_call__.remote(lambda _: os.getpid())
    return psutil.Process(pool.ray.get(call))


def survivors(processes):
    found = []
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            if process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
                found.append(process)
    return found


def wait_until(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.1)
