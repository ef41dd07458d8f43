"""Stream a file of documents through an explainer, into rows or a page."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from ..atomic import write_text
from ..sources.record import ReadOptions, Record
from .explain import Explainer, Explanation
from .explanation_page import ExplanationPage
from .output import open_rows
from .reading import open_chunks

SUFFIXES = (".jsonl", ".html")


def explain_file(explainer: Explainer, data: Path, out: Path, options: ReadOptions) -> int:
    """Returns the number of documents."""
    with open_chunks(explainer.scorer, data, options) as chunks, _open_writer(out, data) as write:

        def explain_chunk(chunk: list[Record]) -> int:
            for record, found in zip(chunk, explainer.explain(chunk), strict=True):
                write(record.id, found)
            return len(chunk)

        return sum(map(explain_chunk, chunks))


@contextmanager
def _open_writer(out: Path, data: Path) -> Iterator[Callable[[object, Explanation], object]]:
    if out.suffix.lower() == ".html":
        page = ExplanationPage(data.name)
        yield page.add
        write_text(out, page.render())
    else:
        with open_rows(out, ()) as write:
            yield lambda doc_id, found: write({"id": doc_id, **found.row()})
