"""Between `Tokens` and `Documents`, while callers move to the latter."""

from typing import Any

from ..tokens.documents import Documents


class _One:
    def __init__(self, documents: Documents, i: int) -> None:
        self.documents, self.i = documents, i

    def __len__(self) -> int:
        return int(self.documents.lengths[self.i])

    def read(self, attrs: Any, start: int, stop: int) -> Any:
        batch = self.documents.read(attrs, [self.i], [start], [min(stop, len(self))])
        return batch.values[batch.ids]

    def words(self, start: int, stop: int) -> list[str]:
        return self.documents.read([], [self.i], [start], [stop]).words()


def for_layer(layer: Any, documents: Documents) -> Any:
    if hasattr(layer, "attribute"):
        return documents
    return [_One(documents, i) for i in range(len(documents))]
