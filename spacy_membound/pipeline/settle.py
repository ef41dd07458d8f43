"""What training settles from its corpus: the plan, the models' forms and the policy."""

import sys
from collections.abc import Iterable, Sequence
from functools import partial

import numpy
from spacy.language import Language
from spacy.training import Example
from spacy.util import registry

from ..compat.language import set_model
from ..corpus.long_docs import LongDocs
from ..corpus.roles import reader_block
from ..corpus.stored_example import StoredExample
from ..messages import say
from ..models.linear.sizing import choose_form
from ..planning.plan import Plan, make_plan
from ..store.stats import CorpusStats
from .corpora import classifiers
from .state import state_of


def example_stats(examples: Iterable[Example]) -> CorpusStats:
    """The statistics of ordinary examples, in one pass."""
    labels: dict[str, float] = {}
    lengths = []
    for example in examples:
        lengths.append(len(example))
        labels.update(example.cats if isinstance(example, StoredExample) else example.y.cats)
    return CorpusStats(
        n_examples=len(lengths),
        n_docs=len(lengths),
        n_tokens=sum(lengths),
        max_length=max(lengths),
        median_length=int(numpy.median(lengths)),
        labels=tuple(labels),
        index_bytes=0,
        disk_bytes=0,
    )


def plan_training(nlp: Language, train: CorpusStats, dev: CorpusStats | None) -> Plan:
    """Plan, and settle the forms of the models that leave theirs to the plan."""
    state = state_of(nlp)
    plan = make_plan(nlp, state.budget, train=train, dev=dev, listed=state.listed)
    components = nlp.config.interpolate()["components"]
    for name, textcat in classifiers(nlp):
        if textcat.labels or "model" not in components[name]:
            continue
        block = components[name]["model"]
        choose = partial(choose_form, block, n_labels=len(train.labels), n_docs=train.n_docs)
        if chosen := choose(spare_bytes=plan.spare_bytes):
            if chosen != (best := choose(spare_bytes=sys.maxsize)):
                say(
                    f"To fit max_memory, {name} gets {_describe(chosen)}. A larger budget would "
                    f"allow {_describe(best)}, which is usually more accurate."
                )
            set_model(nlp, name, registry.resolve({"model": {**block, **chosen}})["model"], chosen)
            plan = make_plan(nlp, state.budget, train=train, dev=dev, listed=state.listed)
    return plan


def _describe(settings: dict[str, int]) -> str:
    return " and ".join(f"{name} = {value}" for name, value in settings.items())


def record_policy(nlp: Language, first: Example, exclude: Sequence[str] = ()) -> None:
    """Have the classifiers that are being trained predict the way their examples are cut."""
    block = reader_block(nlp.config.interpolate(), "train")
    for name, textcat in classifiers(nlp):
        if name in exclude:
            continue
        if isinstance(first, StoredExample):
            first.view.policy.record(textcat)
        elif block:
            LongDocs.from_block(block).record(textcat)
