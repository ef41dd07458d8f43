"""`nlp.membound`: what a bounded pipeline knows beyond its components."""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from typing import Any, TypeVar

from spacy.language import Language

from ..corpus.batchers import PLANNED_TOKENS
from ..corpus.long_docs import LongDocs
from ..errors import BudgetError
from ..memory.budget import Budget
from ..memory.release import OUT_OF_MEMORY, cap_gpu, release
from ..messages import warn
from ..optim.buffers import free_buffers
from ..planning.plan import Plan, make_plan
from ..store.stats import CorpusStats
from ..units import format_bytes
from .budget_block import callback_block
from .layout import Layout, signature

T = TypeVar("T")
_SMALLEST_TILE = 32
_SMALLEST_BATCH = 256


class State:
    """The budget and the plan are worked out on first use, because the config isn't
    complete yet when the callback runs."""

    def __init__(self, nlp: Language, settings: dict[str, Any]) -> None:
        self.nlp = nlp
        self.settings = settings
        # Whether the training loop keeps a list of the examples.
        self.listed = True
        # Whether a checkpoint will replace what initialisation learns from the corpus.
        self.resuming = False
        self.train_stats: CorpusStats | None = None
        # The last evaluation's scores, with its confusion matrix.
        self.evaluation: dict[str, Any] = {}
        self.examples_since_release = 0
        # Set while a dev corpus with a policy of its own is scored.
        self.imposed_policy: LongDocs | None = None
        self._layout: Layout | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        # Another process has other limits, so it makes its own plan.
        return State, (self.nlp, self.settings)

    @cached_property
    def budget(self) -> Budget:
        settings = self.settings
        if any("${" in str(value) for value in settings.values()):
            block = callback_block(self.nlp.config.interpolate()) or {}
            settings = {key: block.get(key, value) for key, value in settings.items()}
        budget = Budget.resolve(**settings)
        cap_gpu(budget)
        return budget

    def policy(self, name: str) -> LongDocs:
        """How the classifier `name` is to read long documents."""
        return self.imposed_policy or LongDocs.of(self.layout.pipes[name])

    @cached_property
    def plan(self) -> Plan:
        """For prediction, unless training has adopted another."""
        return self.adopt(make_plan(self.nlp, self.budget, train=None))

    @property
    def layout(self) -> Layout:
        if self._layout is None or self._layout.signature != signature(self.nlp):
            self._layout = Layout(self.nlp)
        return self._layout

    def adopt(self, plan: Plan) -> Plan:
        self.plan = plan
        vocab = self.nlp.vocab
        vocab.cfg[PLANNED_TOKENS] = plan.batch_tokens  # type: ignore[attr-defined]
        if hasattr(vocab.vectors, "cache_bytes"):
            vocab.vectors.cache_bytes = plan.vector_cache_bytes
        return plan

    def forget(self) -> None:
        """Route and plan afresh: the pipeline has other components or layers now."""
        self._layout = self.train_stats = None
        vars(self).pop("plan", None)

    def release(self) -> None:
        """Give back all working memory: the engine's buffers, then the pools beneath them."""
        self.examples_since_release = 0
        free_buffers()
        release()

    def retry(self, work: Callable[[], T], doing: str) -> T:
        """Call `work` until it has enough memory, with a smaller plan each time. It must read
        `self.plan` afresh, and leave nothing behind when it fails."""
        failures = 0
        while True:
            try:
                return work()
            except OUT_OF_MEMORY:
                failures += 1
            # Out here the traceback is gone, and with it the failed attempt's arrays.
            self.release()
            if failures > 1 and not self._shrink():
                raise BudgetError(
                    f"Ran out of memory while {doing}, even in the smallest pieces.",
                    "The machine has less to give than max_memory "
                    f"({format_bytes(self.budget.max_memory)}) assumes. "
                    "Stop other programs, or use a smaller model.",
                )
            how = "in smaller pieces" if failures > 1 else "after releasing what was cached"
            warn(f"Ran out of memory while {doing}. Trying again {how}.")

    def _shrink(self) -> bool:
        plan = self.plan
        settings = plan.settings
        # What leaves the result the same to the bit goes first.
        if settings.keep_bytes or settings.threads > 1:
            settings = replace(settings, keep_bytes=0, threads=1)
        else:
            settings = replace(settings, tile_size=_halve(settings.tile_size, _SMALLEST_TILE))
        smaller = replace(
            plan,
            settings=settings,
            update_tokens=_halve(plan.update_tokens, _SMALLEST_BATCH),
            predict_tokens=_halve(plan.predict_tokens, _SMALLEST_BATCH),
        )
        self.adopt(smaller)
        return smaller != plan


def _halve(size: int, floor: int) -> int:
    return max(size // 2, min(size, floor))


def state_of(nlp: Language) -> State:
    return nlp.membound  # type: ignore[attr-defined]
