import pytest

from tests.helpers import make_records, write_jsonl


@pytest.fixture(scope="session")
def data(tmp_path_factory):
    """A folder with train.jsonl, whose documents have 1 to 400 tokens, and dev.jsonl."""
    folder = tmp_path_factory.mktemp("data")
    records = [*make_records(3, length=300, seed=1), *make_records(30), *make_records(3, length=1)]
    for number, record in enumerate(records):
        record.update(id=f"doc-{number}", author=f"author-{number // 4}")
    write_jsonl(folder / "train.jsonl", records)
    write_jsonl(folder / "dev.jsonl", make_records(21, seed=2))
    return folder
