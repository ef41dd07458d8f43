"""The methods that `bound_memory.v1` gives a pipeline."""

from collections.abc import Callable, Iterable, Iterator
from functools import cache
from itertools import chain
from pathlib import Path
from typing import Any

from spacy.errors import Errors
from spacy.language import Language
from spacy.tokens import Doc
from spacy.training import Example, validate_examples
from thinc.api import Optimizer

from ..compat.language import default_optimizer, with_components
from ..corpus.stored_example import StoredExample
from ..memory.monitor import MONITOR
from ..tokens.tokenizer import tokenize_long
from .bounded_pipes import bounded_pipes
from .evaluate import evaluate
from .initialize import initialize
from .loading import read_pipeline
from .saving import save_pipeline
from .state import State
from .update import update


class BoundedLanguage(Language):
    """Goes in front of a pipeline's own class. Each method keeps stock's signature."""

    membound: State
    unbounded: type[Language]

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        # The class is made at run time, so pickle can't find it by name.
        return _new_bounded, (self.unbounded,), vars(self)

    def make_doc(self, text: str) -> Doc:
        return tokenize_long(self, text) if len(text) > self.max_length else super().make_doc(text)

    def __call__(self, text: str | Doc, **options: Any) -> Doc:  # type: ignore[override]
        return self._staged()(text, **options)

    def pipe(self, texts: Iterable[Any], **options: Any) -> Iterator[Any]:  # type: ignore[override]
        yield from self._staged().pipe(texts, **options)

    def initialize(
        self,
        get_examples: Callable[[], Iterable[Example]] | None = None,
        *,
        sgd: Optimizer | None = None,
    ) -> Optimizer:
        if get_examples is not None and not callable(get_examples):
            return super().initialize(get_examples, sgd=sgd)
        return initialize(self, get_examples, sgd)

    def update(
        self,
        examples: Iterable[Example],
        _: Any = None,
        *,
        drop: float = 0.0,
        sgd: Any = None,
        losses: dict[str, float] | None = None,
        component_cfg: dict[str, dict[str, Any]] | None = None,
        exclude: Iterable[str] = (),
        annotates: Iterable[str] = (),
    ) -> dict[str, float]:
        if _ is not None:
            raise ValueError(Errors.E989)
        losses = {} if losses is None else losses
        batch, exclude = list(examples), list(exclude)
        if not batch:
            return losses
        validate_examples(batch, "Language.update")
        new_losses = update(
            self,
            batch,
            drop=drop,
            component_cfg=component_cfg or {},
            exclude=exclude,
            annotates=list(annotates),
        )
        for name, loss in new_losses.items():
            losses[name] = losses.get(name, 0.0) + loss
        if sgd is not False:
            for name, pipe in self.pipeline:
                if name not in exclude and getattr(pipe, "is_trainable", False):
                    pipe.finish_update(default_optimizer(self) if sgd is None else sgd)  # type: ignore[attr-defined]
        return losses

    def evaluate(
        self,
        examples: Iterable[Example],
        *,
        batch_size: int | None = None,
        component_cfg: dict[str, dict[str, Any]] | None = None,
        **options: Any,
    ) -> dict[str, Any]:
        examples = iter(examples)
        first = next(examples, None)
        examples = chain([] if first is None else [first], examples)
        layout = self.membound.layout
        self.membound.release()
        with MONITOR.phase("evaluate"):
            if layout.routes and (isinstance(first, StoredExample) or not layout.others):
                scores = evaluate(self, examples, **options)
            else:
                # Other components' scorers need every annotated Doc at once.
                scores = super().evaluate(
                    examples, batch_size=batch_size, component_cfg=component_cfg, **options
                )
        self.membound.release()
        return scores

    def replace_listeners(
        self, tok2vec_name: str, pipe_name: str, listeners: Iterable[str]
    ) -> None:
        super().replace_listeners(tok2vec_name, pipe_name, listeners)
        self.membound.forget()

    def add_pipe(self, *args: Any, **options: Any) -> Any:
        self.membound.forget()
        return super().add_pipe(*args, **options)

    def to_disk(self, path: str | Path, *, exclude: Iterable[str] = ()) -> None:
        with MONITOR.phase("save"):
            save_pipeline(self, Path(path), list(exclude))

    def from_disk(
        self,
        path: str | Path,
        *,
        exclude: Iterable[str] = (),
        overrides: dict[str, Any] | None = None,
    ) -> Language:
        read_pipeline(self, Path(path), list(exclude), dict(overrides or {}))
        return self

    def _staged(self) -> Language:
        return with_components(self, self.unbounded, bounded_pipes(self))


def bound(nlp: Language, settings: dict[str, Any]) -> Language:
    """Make `nlp` a bounded pipeline, in place."""
    if not isinstance(nlp, BoundedLanguage):
        nlp.__class__ = _bounded_class(type(nlp))  # type: ignore[arg-type]
    nlp.membound = State(nlp, settings)  # type: ignore[attr-defined]
    return nlp


@cache
def _bounded_class(cls: type[Language]) -> type[Language]:
    bases = (BoundedLanguage,) if cls is Language else (BoundedLanguage, cls)
    return type(cls.__name__, bases, {"unbounded": cls})


def _new_bounded(cls: type[Language]) -> Language:
    return object.__new__(_bounded_class(cls))  # type: ignore[arg-type]
