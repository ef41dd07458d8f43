"""The plan: settings that keep a workload inside a budget, and the peak that they lead to."""

from dataclasses import asdict, dataclass, field, replace
from typing import Any

from spacy.language import Language

from ..errors import BudgetError
from ..memory.budget import Budget
from ..memory.guard import FILL, budget_for, raise_budget
from ..store.stats import CorpusStats
from ..units import MiB, count, format_bytes
from . import forecast
from .choose import SMALLEST, choose, fits, spare_bytes
from .footprint import (
    EVALUATE,
    PHASES,
    TRAIN,
    Choices,
    Part,
    costliest,
    general_bytes_per_token,
    list_parts,
    peak,
    phase_bytes,
)
from .workload import Workload, describe_workload

_SMALLEST_TILE = 32
_SMALLEST_BATCH = 256


def make_plan(
    nlp: Language,
    budget: Budget,
    *,
    train: CorpusStats | None,
    dev: CorpusStats | None = None,
    listed: bool = True,
) -> "Plan":
    """Plan training, or with `train=None` prediction alone. No weights are allocated.
    `listed` says whether the training loop keeps a list of the examples."""
    work = describe_workload(
        nlp, train, dev, listed=listed, on_gpu=budget.max_gpu_memory is not None
    )
    return Plan.of(work, budget)


@dataclass(frozen=True)
class Plan(Choices):
    """If nothing fits, it has the smallest settings, and `check` explains."""

    budget: Budget
    work: Workload = field(repr=False, compare=False)

    @classmethod
    def of(cls, work: Workload, budget: Budget) -> "Plan":
        return cls(**vars(choose(work, budget)), budget=budget, work=work)

    def starting_from(self, floor: int) -> "Plan":
        """The plan for a process that holds `floor` bytes to begin with."""
        return self.of(replace(self.work, floor=floor), self.budget)

    def leaner(self, n_bytes: int) -> "Plan | None":
        """A plan that takes `n_bytes` less, or as near as it can, with the same result to the
        bit. None if there is nothing left to give up."""
        plan, wanted = self, self.peak_bytes - n_bytes
        while (less := _give_up_speed(plan)) != plan:
            plan = less
            if plan.peak_bytes <= wanted:
                break
        return None if plan is self else plan

    def smaller(self) -> "Plan | None":
        """For another try after an allocation has failed. None if this is the smallest."""
        settings = self.settings
        # What leaves the result the same to the bit goes first.
        if settings.keep_bytes or settings.threads > 1:
            settings = replace(settings, keep_bytes=0, threads=1)
        else:
            settings = replace(settings, tile_size=_halve(settings.tile_size, _SMALLEST_TILE))
        smaller = replace(
            self,
            settings=settings,
            update_tokens=_halve(self.update_tokens, _SMALLEST_BATCH),
            predict_tokens=_halve(self.predict_tokens, _SMALLEST_BATCH),
        )
        return None if smaller == self else smaller

    @property
    def parts(self) -> list[Part]:
        return list_parts(self.work, self, self.work.floor)

    @property
    def peak_bytes(self) -> int:
        """The process's highest resident size, once its stores are built."""
        return peak(self.parts)

    @property
    def peak_gpu_bytes(self) -> int | None:
        return peak(self.parts, on_gpu=True) if self.work.on_gpu else None

    @property
    def spare_bytes(self) -> int:
        """The room for weight tables with their gradients and optimizer state."""
        return spare_bytes(self.work, self.budget)

    @property
    def fits(self) -> bool:
        return fits(self.work, self, self.budget, self.work.floor)

    def smallest_budget(self, *, on_gpu: bool = False) -> int:
        """The least `max_memory`, or `max_gpu_memory`, that the workload fits."""
        return budget_for(peak(list_parts(self.work, SMALLEST, self.work.floor), on_gpu=on_gpu))

    def check(self) -> None:
        """Refuse training that doesn't fit. Prediction goes ahead with the smallest settings,
        since the process may be over the budget through no fault of the pipeline's."""
        if self.work.train is None:
            return
        if not self.fits:
            raise self.refusal()
        # Weights that are never touched take no memory, but they do take address space.
        untouched = sum(
            4 * (table.n_weights - table.n_live) * (3 + self.work.averages if part.trained else 1)
            for part in self.work.components
            for table in part.tables
        )
        for needed, allowed, source in [
            (self.peak_bytes, self.budget.host_limit, "this machine or container"),
            (self.peak_bytes + untouched, self.budget.mappable, "ulimit -v"),
        ]:
            if allowed is not None and needed > allowed:
                raise BudgetError(
                    f"Training needs {format_bytes(needed)}, but {source} leaves room for only "
                    f"{format_bytes(allowed)}, whatever max_memory says.",
                    'Raise that limit, or set max_memory = "auto" to see what would fit.',
                )

    def refusal(self) -> BudgetError:
        """Why it doesn't fit, and what would."""
        on_gpu = self.peak_bytes <= FILL * self.budget.max_memory
        setting, allowed = self._limit(on_gpu)
        needed = self.smallest_budget(on_gpu=on_gpu)
        largest = max((p for p in self.parts if p.on_gpu == on_gpu), key=lambda p: p.n_bytes)
        remedies = [raise_budget(needed, setting)]
        if largest.remedy:
            remedies.append(f"Or make that part smaller. {largest.remedy}")
        if largest.untiled:
            remedies.append(self._length_remedy(training=largest.phases == (TRAIN,)))
        return BudgetError(
            f"Training needs {format_bytes(needed)}, but {setting} is {format_bytes(allowed)}. "
            f"The largest part is {format_bytes(largest.n_bytes)} for {largest.name}.",
            "\n".join(remedies),
        )

    def longest_document(self, *, training: bool) -> int | None:
        """The most tokens that one example may have, or None if tiles make any length fit."""
        per_token = general_bytes_per_token(self.work, training=training)
        if not per_token:
            return None
        room = FILL * self._limit(self.work.on_gpu)[1] - self._beside_activations(training)
        return max(int(room // per_token), self.update_tokens if training else self.predict_tokens)

    def check_length(self, n_tokens: int, place: str, *, training: bool) -> None:
        """Refuse an example that can't be tiled and can't fit. `place` says where it is."""
        if n_tokens <= (self.update_tokens if training else self.predict_tokens):
            return
        longest = self.longest_document(training=training)
        if longest is None or n_tokens <= longest:
            return
        setting, allowed = self._limit(self.work.on_gpu)
        n_bytes = n_tokens * general_bytes_per_token(self.work, training=training)
        needed = budget_for(self._beside_activations(training) + n_bytes)
        raise BudgetError(
            f"{place} has {count(n_tokens, 'token')}. "
            f'The component "{costliest(self.work, training=training).name}" can\'t be tiled, so '
            f"{'training on' if training else 'predicting'} it takes {format_bytes(n_bytes)}, "
            f"and {setting} is {format_bytes(allowed)}.",
            f"{raise_budget(needed, setting)}\n{self._length_remedy(training=training)}",
        )

    def summary(self) -> str:
        """A few lines for the start of training."""
        largest = sorted(self.parts, key=lambda part: -part.n_bytes)[:3]
        peaks = f"{format_bytes(self.peak_bytes)} of {format_bytes(self.budget.max_memory)}"
        if self.budget.max_gpu_memory is not None:
            peaks += (
                f", and {format_bytes(self.peak_gpu_bytes or 0)} "
                f"of {format_bytes(self.budget.max_gpu_memory)} on the GPU"
            )
        parts = "; ".join(f"{part.name} {format_bytes(part.n_bytes)}" for part in largest)
        return f"Planned peak: {peaks}.\n  Largest parts: {parts}.\n  {self.describe_settings()}"

    def describe_settings(self) -> str:
        training = self.work.train is not None
        if general_bytes_per_token(self.work, training=training):
            size = self.update_tokens if training else self.predict_tokens
            text = f"Micro-batches of {count(size, 'token')}"
        else:
            text = (
                f"Tiles of {count(self.settings.tile_size, 'token')} "
                f"on {count(self.settings.threads, 'thread')}"
            )
        if training and self.work.batches is None:
            text += f", in batches of {count(self.batch_tokens, 'token')}"
        return text + "."

    def to_json(self) -> dict[str, Any]:
        """Sizes are in bytes. GPU figures are None on CPU, and times are None on GPU."""
        work, parts = self.work, self.parts
        result: dict[str, Any] = {
            "version": 1,
            "fits": self.fits,
            "peak_bytes": self.peak_bytes,
            "peak_gpu_bytes": self.peak_gpu_bytes,
            "max_memory": self.budget.max_memory,
            "max_gpu_memory": self.budget.max_gpu_memory,
            "smallest_max_memory": self.smallest_budget(),
            "smallest_max_gpu_memory": self.smallest_budget(on_gpu=True) if work.on_gpu else None,
            "phases": {phase: phase_bytes(parts, phase) for phase in PHASES},
            "parts": [
                {"name": p.name, "bytes": p.n_bytes, "phases": list(p.phases), "on_gpu": p.on_gpu}
                for p in parts
            ],
            "settings": asdict(self.settings)
            | {name: getattr(self, name) for name in vars(SMALLEST) if name != "settings"},
        }
        if work.train is not None:
            epoch, run = (None, None) if work.on_gpu else forecast.estimate_seconds(work, self)
            result |= {
                "steps": forecast.count_steps(work, self),
                "epoch_seconds": epoch,
                "seconds": run,
                "disk_bytes": forecast.disk_bytes(work),
                "stock_peak_bytes": forecast.stock_bytes(work, self),
            }
        return result

    def _length_remedy(self, *, training: bool) -> str:
        component = costliest(self.work, training=training)
        longest = self.longest_document(training=training)
        if component.reads_pieces:
            return (
                'Or set long_docs = "window" or "truncate" in the reader, '
                f"with max_tokens = {longest} or less."
            )
        return (
            f'Or remove "{component.name}" from the pipeline: it sees whole documents, whatever '
            f"long_docs says, and at most {longest:,} tokens fit."
        )

    def _limit(self, on_gpu: bool) -> tuple[str, int]:
        if on_gpu and self.budget.max_gpu_memory is not None:
            return "max_gpu_memory", self.budget.max_gpu_memory
        return "max_memory", self.budget.max_memory

    def _beside_activations(self, training: bool) -> int:
        """What is held while the general path runs, other than its activations."""
        work, phase = self.work, TRAIN if training else EVALUATE
        # What a host application holds beyond the budget is no reason to refuse its documents.
        floor = work.floor if self.fits or work.train else min(work.floor, work.usual_floor)
        parts = [part for part in list_parts(work, self, floor) if not part.untiled]
        return phase_bytes(parts, phase, on_gpu=work.on_gpu)


def _give_up_speed(plan: Plan) -> Plan:
    """One step down, in order of the speed that a byte buys."""
    settings = plan.settings
    if plan.vector_cache_bytes > 8 * MiB:
        return replace(plan, vector_cache_bytes=plan.vector_cache_bytes // 2)
    if settings.keep_bytes:
        keep = settings.keep_bytes * 3 // 4 if settings.keep_bytes > 4 * MiB else 0
        return replace(plan, settings=replace(settings, keep_bytes=keep))
    if settings.threads > 1:
        return replace(plan, settings=replace(settings, threads=settings.threads - 1))
    return replace(plan, vector_cache_bytes=0, score_bytes=SMALLEST.score_bytes)


def _halve(size: int, floor: int) -> int:
    return max(size // 2, min(size, floor))
