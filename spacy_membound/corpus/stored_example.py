"""An `Example` that is only a place in the store, until someone needs its `Doc`s."""

from typing import TYPE_CHECKING, Any

import numpy
from spacy.tokens import Doc
from spacy.training import Example
from spacy.vocab import Vocab

from ..compat.loop import unless_stock_loop

if TYPE_CHECKING:
    from .view import View


class StoredExample(Example):
    """Read-only: each access builds fresh `Doc`s. `copy()` gives an ordinary `Example`."""

    __slots__ = ("index", "length", "view")

    def __init__(self, view: "View", index: int) -> None:
        self.view = view
        self.index = index
        # spaCy's loop asks three times an epoch.
        self.length = view.length(index)

    def __len__(self) -> int:
        return self.length

    def __reduce__(self) -> tuple[Any, ...]:
        return StoredExample, (self.view, self.index)

    def __repr__(self) -> str:
        return f"<example of {len(self):,} tokens from {self.place}>"

    __str__ = __repr__

    @property
    def row(self) -> int:
        """The document's number in the store."""
        return self.view.rows_of(numpy.array([self.index])).item()

    @property
    def cats(self) -> dict[str, float]:
        return self.view.store.cats(self.row)

    @property
    def place(self) -> str:
        return self.view.store.place(self.row)

    @property
    def x(self) -> Doc:  # type: ignore[override]
        return self.view.documents.to_doc(self.index, self.view.vocab)

    @property
    def y(self) -> Doc:  # type: ignore[override]
        doc = self.x
        doc.cats = self.cats
        return doc

    reference = y  # type: ignore[assignment]

    predicted = unless_stock_loop("x")  # type: ignore[assignment]

    def copy(self, vocab: Vocab | None = None) -> Example:
        predicted = self.view.documents.to_doc(
            self.index, self.view.vocab if vocab is None else vocab
        )
        reference = predicted.copy()
        reference.cats = self.cats
        return Example(predicted, reference)


def _delegate(name: str) -> property:
    return property(lambda example: getattr(example.copy(), name))


# Example's compiled methods read its two Docs directly, and a stored one has none.
for _name in dir(Example):
    if _name not in vars(StoredExample) and _name != "from_dict" and not _name.startswith("_"):
        setattr(StoredExample, _name, _delegate(_name))
