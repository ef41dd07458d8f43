"""Initialisation: survey the corpus, plan, refuse what can't fit, then allocate."""

import sys
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cache
from itertools import chain
from typing import Any

from spacy.language import Language
from spacy.tokens import Doc
from spacy.training import Example
from spacy.util import registry
from thinc.api import Model, Optimizer

from ..compat.language import is_rehearsing, validate_cats
from ..corpus.examples import ExampleBatch, view_of
from ..corpus.roles import check_components, reader_block
from ..corpus.view import View
from ..errors import DataError
from ..memory.release import release
from ..planning.docbins import survey_docbins
from ..scoring.calibration import Calibration
from ..store.stats import CorpusStats
from .corpora import check_views, classifiers, is_exclusive, open_corpus, open_view
from .labels import check_learnt, used_labels
from .loading import attach_vectors
from .notices import announce, warn_of_rare_evaluation
from .runtime import Runtime
from .settle import example_stats, plan_training, record_reading

GetExamples = Callable[[], Iterable[Example]]
_SAMPLE_TOKENS = 32


def initialize(
    runtime: Runtime,
    get_examples: GetExamples | None,
    sgd: Optimizer | None,
    *,
    listed: bool,
    resuming: bool,
    updating: Collection[str],
) -> Optimizer:
    """Stock's `initialize`, with vectors left on disk and a sample in place of the corpus."""
    nlp, guard = runtime.nlp, runtime.budget.guard
    block = nlp.config["initialize"]
    setting = block["vectors"]
    config = nlp.config.interpolate()
    vectors = config["initialize"]["vectors"]
    # Sourced components have loaded theirs already, and stock checks the two against each other.
    on_disk = vectors is not None and not nlp.meta.get("_sourced_vectors_hashes")

    # spaCy disables a sourced classifier here, and has told it that its training resumes. Any
    # other disabled one is only standing by, and these examples are not meant for it.
    going_on = {*updating, *(name for name, pipe in nlp.components if is_rehearsing(pipe))}
    going_on = going_on.intersection(nlp.disabled).difference(
        config["training"]["frozen_components"]
    )

    # Called when the first component asks for examples. By then `before_init`, the lookups and
    # the tokenizer's own initialisation have had their say in how text is tokenised.
    @cache
    def prepare() -> tuple[GetExamples, Sequence[str]]:
        block["vectors"] = setting
        if on_disk:
            attach_vectors(nlp, vectors)
        if get_examples is None:
            prepared: tuple[GetExamples, Sequence[str]] = _prepare_blind(runtime), ()
        else:
            prepared = _prepare(
                runtime, get_examples, listed=listed, resuming=resuming, going_on=going_on
            )
        _load_frozen_transformers(runtime, config["training"]["frozen_components"])
        return prepared

    if sys.argv[1:2] == ["train"]:
        guard.report_at_exit()
    changes_tokens = any(
        block.get(key) for key in ("before_init", "lookups", "tokenizer", "vocab_data")
    )
    try:
        with guard.watch("initialize"):
            # A transformer loads its weights without asking for examples, so the plan goes first.
            if runtime.route.transformers and not changes_tokens:
                prepare()
            block["vectors"] = None if on_disk else setting
            optimizer = Language.initialize(nlp, lambda: prepare()[0](), sgd=sgd)
            _, labels = prepare()
    finally:
        block["vectors"] = setting
    fresh = dict(classifiers(nlp))
    for textcat in fresh.values():
        Calibration.forget(textcat)
    with _all_enabled(nlp):
        sourced = (
            name for name, pipe in classifiers(nlp) if name in going_on and is_exclusive(pipe)
        )
        if fresh or going_on & runtime.route.classifiers.keys():
            check_learnt(runtime, labels, sourced=next(sourced, None))
    release()
    return optimizer


def _load_frozen_transformers(runtime: Runtime, frozen: Sequence[str]) -> None:
    """spaCy doesn't initialise a frozen component, but this one's weights are pretrained."""
    with _all_enabled(runtime.nlp):
        route = runtime.route
        for name in route.transformers:
            if name in frozen and route.pipes[name].model.attrs.get("has_transformer") is False:
                route.pipes[name].initialize(list, nlp=runtime.nlp)


def _prepare_blind(runtime: Runtime) -> GetExamples:
    """With no corpus, only the labels that were added can be planned for."""
    nlp = runtime.nlp
    sample = [Example.from_dict(Doc(nlp.vocab, words=["x", "y", "z"]), {})]
    labels = tuple(label for _, textcat in classifiers(nlp) for label in textcat.labels)
    plan = plan_training(runtime, replace(example_stats(sample), labels=labels), None)
    plan.check()
    runtime.adopt(plan)
    record_reading(nlp, None)
    return lambda: sample


def _validated(nlp: Language, examples: Iterable[Example]) -> Iterator[Example]:
    textcats = [textcat for _, textcat in classifiers(nlp)]
    for example in examples:
        for textcat in textcats:
            validate_cats(textcat, [example])
        yield example


def _prepare(
    runtime: Runtime,
    get_examples: GetExamples,
    *,
    listed: bool,
    resuming: bool,
    going_on: Collection[str],
) -> tuple[GetExamples, Sequence[str]]:
    """The examples to show the components, and the labels that the corpus uses."""
    nlp = runtime.nlp
    config = nlp.config.interpolate()
    training = config["training"]
    frozen = training["frozen_components"]
    with runtime.budget.guard.watch("prepare"):
        # spaCy's reader loads a whole file for its first example, and an augmenter runs over the
        # whole corpus, so both are costed beforehand.
        files, dev_files = survey_docbins(config, "train"), survey_docbins(config, "dev")
        ahead: CorpusStats | None = files
        if reader_block(config, "train").get("augmenter"):
            corpus = open_corpus(nlp, "train", optional=True)
            ahead = None if corpus is None else corpus.source_view(nlp).stats()
        early = None
        if ahead is not None:
            with _all_enabled(nlp):
                early = plan_training(runtime, ahead, dev_files, listed=listed)
                early.check()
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
            return get_examples, ()
        train, dev = view_of(first), None
        if train is not None:
            check_components(nlp, frozen)
            dev = open_view(nlp, "dev", optional=True)
    stats = train.stats() if train else example_stats(_validated(nlp, chain([first], examples)))
    if files is not None and train is None and files.n_examples == stats.n_examples:
        stats = replace(files, labels=stats.labels)
    fresh = [name for name, _ in classifiers(nlp)]
    with _all_enabled(nlp):
        trained = [(name, pipe) for name, pipe in classifiers(nlp) if name in (*fresh, *going_on)]
        check_views(nlp, train, dev)
        record_reading(nlp, train, [*frozen, *(set(nlp.pipe_names) - dict(trained).keys())])
        plan = plan_training(runtime, stats, dev.stats() if dev else dev_files, listed=listed)
        if early is not None and train is not None:
            # What the augmenter has left in the heap is room for its next pass, which is planned.
            plan = plan.starting_from(min(plan.work.floor, early.work.floor))
        plan.check()
        for view, is_train in ((train, True), (dev, False)):
            if view is not None:
                longest = view.longest()
                plan.check_length(len(longest), longest.place, training=is_train)
        runtime.adopt(plan, stats)
        announce(runtime.route, plan, training)
    if train is not None and listed:
        warn_of_rare_evaluation(training, stats.n_examples)
    for name, textcat in [] if resuming else trained:
        named = config["initialize"]["components"].get(name, {}).get("labels")
        labels = [*textcat.labels, *(_named_labels(named) or stats.labels if name in fresh else ())]
        hook = "fit_corpus" if name in fresh else "refit_corpus"
        _fit(textcat.model, hook, train or get_examples, tuple(dict.fromkeys(labels)))
    used = used_labels(train) if train else stats.labels
    documents = ExampleBatch.of([first]).documents
    length = min(len(first), _SAMPLE_TOKENS)
    if runtime.route.training().whole or not length:
        return get_examples, used
    doc = documents.excerpts([0], [0], [length]).to_doc(0, nlp.vocab)
    doc.cats = dict.fromkeys(stats.labels, 0.0)
    sample = [Example(doc.copy(), doc)]
    return (lambda: sample), used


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


def _named_labels(setting: Any) -> Sequence[str] | None:
    """The labels that a component's [initialize] block lists, or reads from a file."""
    return registry.resolve({"labels": setting})["labels"] if isinstance(setting, dict) else setting


def _fit(model: Model, hook: str, corpus: View | GetExamples, labels: tuple[str, ...]) -> None:
    """Show the corpus to the layers that gather statistics from it with `node.attrs[hook]`."""
    nodes = [node for node in model.walk() if hook in node.attrs]
    if not nodes:
        return
    source = corpus if isinstance(corpus, View) else ExampleBatch.of(corpus())

    def get_targets(start: int, stop: int) -> Any:
        if isinstance(source, View):
            return ExampleBatch.stored(source, range(start, stop)).targets(labels)[0]
        return source[start:stop].targets(labels)[0]

    for node in nodes:
        node.attrs[hook](node, source.documents, len(labels), get_targets)
