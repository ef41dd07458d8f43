from spacy.util import load_config, set_dot_to_object

from spacy_membound.config.build import build_nlp
from spacy_membound.memory.budget import Budget
from spacy_membound.planning.plan import make_plan
from spacy_membound.store.stats import CorpusStats
from spacy_membound.units import MiB
from tests.helpers import REFERENCE

BOW_V3 = {
    "components.textcat.model.linear_model": {
        "@architectures": "spacy.TextCatBOW.v3",
        "exclusive_classes": True,
        "ngram_size": 1,
        "no_output_layer": False,
        "length": 2**18,
    }
}
# The engine doesn't know this encoder.
UNTILED = {
    "components.tok2vec.model.encode": {
        "@architectures": "spacy.MishWindowEncoder.v2",
        "width": 96,
        "depth": 4,
        "window_size": 1,
    }
}
BY_MEMORY = {"training.batcher": {"@batchers": "spacy-membound.batch_by_memory.v1"}}


def reference_nlp(changes=None):
    config = load_config(REFERENCE)
    for name, value in (changes or {}).items():
        set_dot_to_object(config, name, value)
    return build_nlp(config)


def stats(n_docs=1000, length=2000, n_labels=13, longest=None):
    labels = tuple(f"label{i}" for i in range(n_labels))
    n_tokens = n_docs * length
    return CorpusStats(
        n_docs, n_docs, n_tokens, longest or length, length, labels, 32 * n_docs, 4 * n_tokens
    )


def plan_for(nlp, mebibytes, train, *, threads=2, extra=0, gpu=None, listed=True):
    """The plan of a fresh process that holds `extra` MiB, whatever the test process holds."""
    budget = Budget(mebibytes * MiB, gpu and gpu * MiB, threads)
    plan = make_plan(nlp, budget, train=train, dev=train, listed=listed)
    return plan.starting_from(plan.work.usual_floor + extra * MiB)
