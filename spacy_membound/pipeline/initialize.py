"""Initialisation: survey the corpus, plan, refuse what can't fit, then allocate."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cache
from itertools import chain
from typing import Any

from spacy.language import Language
from spacy.tokens import Doc
from spacy.training import Example
from thinc.api import Optimizer

from ..compat.language import validate_cats
from ..corpus.roles import check_components
from ..corpus.stored_example import StoredExample
from ..corpus.view import View
from ..errors import DataError
from ..memory.monitor import MONITOR
from ..memory.release import release
from ..tokens.docs import make_doc
from ..tokens.document import DocTokens, Excerpt, Tokens
from .corpora import check_views, classifiers, open_view
from .loading import attach_vectors
from .notices import announce, warn_of_rare_evaluation, warn_of_unlearnt
from .settle import example_stats, plan_training, record_policy
from .state import state_of

GetExamples = Callable[[], Iterable[Example]]
_SAMPLE_TOKENS = 32


def initialize(nlp: Language, get_examples: GetExamples | None, sgd: Optimizer | None) -> Optimizer:
    """Stock's `initialize`, with vectors left on disk and a sample in place of the corpus."""
    block = nlp.config["initialize"]
    setting = block["vectors"]
    vectors = nlp.config.interpolate()["initialize"]["vectors"]
    # Sourced components have loaded theirs already, and stock checks the two against each other.
    on_disk = vectors is not None and not nlp.meta.get("_sourced_vectors_hashes")

    # Called when the first component asks for examples. By then `before_init`, the lookups and
    # the tokenizer's own initialisation have had their say in how text is tokenised.
    @cache
    def prepare() -> GetExamples:
        block["vectors"] = setting
        if on_disk:
            attach_vectors(nlp, vectors)
        return _prepare_blind(nlp) if get_examples is None else _prepare(nlp, get_examples)

    MONITOR.start()
    block["vectors"] = None if on_disk else setting
    try:
        with MONITOR.phase("initialize"):
            optimizer = Language.initialize(nlp, lambda: prepare()(), sgd=sgd)
            prepare()
    finally:
        block["vectors"] = setting
    release()
    return optimizer


def _prepare_blind(nlp: Language) -> GetExamples:
    """With no corpus, only the labels that were added can be planned for."""
    sample = [Example.from_dict(Doc(nlp.vocab, words=["x", "y", "z"]), {})]
    labels = tuple(label for _, textcat in classifiers(nlp) for label in textcat.labels)
    plan = plan_training(nlp, replace(example_stats(sample), labels=labels), None)
    plan.check()
    state_of(nlp).adopt(plan)
    record_policy(nlp, sample[0])
    return lambda: sample


def _validated(nlp: Language, examples: Iterable[Example]) -> Iterator[Example]:
    textcats = [textcat for _, textcat in classifiers(nlp)]
    for example in examples:
        for textcat in textcats:
            validate_cats(textcat, [example])
        yield example


def _prepare(nlp: Language, get_examples: GetExamples) -> GetExamples:
    state = state_of(nlp)
    config = nlp.config.interpolate()
    training = config["training"]
    with MONITOR.phase("prepare"):
        examples = iter(get_examples())
        first = next(examples, None)
        if first is None:
            raise DataError(
                "The training corpus has no examples.",
                "Check its path. spacy.Corpus.v1 reads only .spacy files: for other formats, run "
                "`python -m spacy membound adapt-config`.",
            )
        if not isinstance(first, Example):
            # Stock has the right error for this.
            return get_examples
        train = first.view if isinstance(first, StoredExample) else None
        dev = None
        if train is not None:
            check_components(nlp, training["frozen_components"])
            dev = open_view(nlp, "dev", optional=True)
    stats = (
        example_stats(_validated(nlp, chain([first], examples))) if train is None else train.stats()
    )
    with _all_enabled(nlp):
        check_views(nlp, train, dev)
        record_policy(nlp, first, training["frozen_components"])
        plan = plan_training(nlp, stats, None if dev is None else dev.stats())
        plan.check()
        for view, is_train in ((train, True), (dev, False)):
            if view is not None:
                longest = view[int(view.lengths.argmax())]
                plan.check_length(len(longest), longest.place, training=is_train)
        state.adopt(plan)
        state.train_stats = stats
        announce(nlp, plan, training)
    if train is not None and state.listed:
        warn_of_rare_evaluation(training, stats.n_examples)
    for name, textcat in classifiers(nlp):
        named = config["initialize"]["components"].get(name, {}).get("labels")
        labels = named if isinstance(named, list) else stats.labels
        warn_of_unlearnt(name, stats.labels, [*textcat.labels, *labels])
        if not state.resuming:
            _fit(textcat.model, train, get_examples, len({*textcat.labels, *labels}))
    if set(state.layout.others) & set(state.layout.trained(())):
        return get_examples
    tokens = first.tokens if isinstance(first, StoredExample) else DocTokens(first.x)
    doc = make_doc(Excerpt(tokens, [(0, min(len(tokens), _SAMPLE_TOKENS))]), nlp.vocab)
    doc.cats = dict.fromkeys(stats.labels, 0.0)
    sample = [Example(doc.copy(), doc)]
    return (lambda: sample) if len(doc) else get_examples


@contextmanager
def _all_enabled(nlp: Language) -> Iterator[None]:
    """spaCy disables frozen and sourced components while it initialises, but they will run."""
    disabled = list(nlp.disabled)
    for name in disabled:
        nlp.enable_pipe(name)
    try:
        yield
    finally:
        for name in disabled:
            nlp.disable_pipe(name)


class _ViewTokens(Sequence[Tokens]):
    def __init__(self, view: View) -> None:
        self.view = view

    def __len__(self) -> int:
        return len(self.view)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return [self.view.tokens(i) for i in range(len(self))[index]]
        return self.view.tokens(index)


def _fit(model: Any, train: View | None, get_examples: GetExamples, n_labels: int) -> None:
    """Show the corpus to the layers that gather statistics from it."""
    for node in model.walk():
        if "fit_corpus" in node.attrs:
            docs = _ViewTokens(train) if train else [DocTokens(eg.x) for eg in get_examples()]
            node.attrs["fit_corpus"](node, docs, n_labels)
