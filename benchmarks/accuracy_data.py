"""The two tasks of accuracy.py, as train, dev and test JSONL files.

era: the demo's State of the Union addresses, split by president.
movie_reviews: the Sentiment Polarity Dataset 2.0, by Bo Pang and Lillian Lee ("A Sentimental
Education", ACL 2004), as distributed in nltk_data.
"""

import random
from pathlib import Path
from typing import Any

import srsly

from scripts.demo_data import split_addresses

TASKS = ("era", "movie_reviews")
Splits = dict[str, list[dict[str, Any]]]


def find_reviews(folder: Path | None) -> Path:
    """`folder` is nltk_data, or its movie_reviews folder."""
    for path in () if folder is None else (folder, folder / "corpora" / "movie_reviews"):
        if (path / "pos").is_dir():
            return path
    raise SystemExit(
        "Can't find movie_reviews. Unpack it from nltk_data, then give --nltk-data or set "
        "$NLTK_DATA. To go without it, give --tasks era."
    )


def split_reviews(folder: Path, seed: int) -> Splits:
    """1,200, 400 and 400 reviews. Every seed has the same test set."""
    records = [
        {"text": path.read_text(encoding="utf8"), "label": label}
        for label in ("neg", "pos")
        for path in sorted((folder / label).iterdir())
    ]
    random.Random(0).shuffle(records)
    fifth = len(records) // 5
    rest, test = records[:-fifth], records[-fifth:]
    random.Random(seed).shuffle(rest)
    return {"train": rest[fifth:], "dev": rest[:fifth], "test": test}


def write_task(task: str, seed: int, folder: Path, *, nltk_data: Path | None, quick: bool) -> None:
    if task == "era":
        splits = split_addresses(seed)
    else:
        splits = split_reviews(find_reviews(nltk_data), seed)
    for name, records in splits.items():
        if quick:
            records = [{**record, "text": record["text"][:4000]} for record in records[:160:4]]
        srsly.write_jsonl(folder / f"{name}.jsonl", records)
