"""`train --from` with a new label on Reuters, beside a model trained afresh.

The new data is every training story with that label, and a fifth of the others. The old model
is trained on the rest, and tuned on the dev stories without the label.
"""

import argparse
import os
from pathlib import Path

import numpy
import srsly
from sklearn.metrics import f1_score
from sklearn.preprocessing import MultiLabelBinarizer

from spacy_membound import classify, load_bounded
from spacy_membound.config.init_config import build_config
from spacy_membound.training.run import train

from .accuracy_data import Records, load_task
from .measure import print_table, save_result, work_dir

# A common topic and a scarce one. Each has a seed of its own.
NEW_LABELS = ("crude", "cocoa")


def fit(folder: Path, records: Records, dev: Records, base: Path | None = None) -> Path:
    folder.mkdir(exist_ok=True)
    config = build_config("linear", multilabel=True, max_memory="1GiB")
    for role, rows in {"train": records, "dev": dev}.items():
        srsly.write_jsonl(folder / f"{role}.jsonl", rows)
        config["paths"][role] = str(folder / f"{role}.jsonl")
    train(config, folder, base=base, overwrite=True, quiet=True)
    return folder / "model-best"


def score(model: Path, test: Records, label: str) -> dict[str, float]:
    rows = classify(load_bounded(model), [record["text"] for record in test])
    binarizer = MultiLabelBinarizer()
    gold = binarizer.fit_transform([record["labels"] for record in test])
    guessed = binarizer.transform([row["labels"] for row in rows])
    is_new = binarizer.classes_ == label

    def f(columns: numpy.ndarray | slice, average: str) -> float:
        return f1_score(gold[:, columns], guessed[:, columns], average=average, zero_division=0)

    return {
        "micro_f": f(slice(None), "micro"),
        "macro_f": f(slice(None), "macro"),
        "new_label_f": f(is_new, "binary"),
        "old_labels_micro_f": f(~is_new, "micro"),
        "old_labels_macro_f": f(~is_new, "macro"),
    }


def compare(label: str, seed: int, nltk_data: Path) -> dict[str, dict[str, float]]:
    task, work = load_task("reuters", seed, nltk_data=nltk_data), work_dir("updating")
    everything, dev = task["train"], task["dev"]
    is_new = [label in record["labels"] or i % 5 == 0 for i, record in enumerate(everything)]
    new = [record for record, chosen in zip(everything, is_new) if chosen]
    rest = [record for record, chosen in zip(everything, is_new) if not chosen]
    old = fit(work / "old", rest, [record for record in dev if label not in record["labels"]])
    models = {
        "old": old,
        "afresh": fit(work / "afresh", everything, dev),
        "updated, old and new data": fit(work / "both", everything, dev, old),
        "updated, new data only": fit(work / "new", new, dev, old),
    }
    return {name: score(model, task["test"], label) for name, model in models.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nltk-data", type=Path, default=os.environ.get("NLTK_DATA"))
    args = parser.parse_args()
    runs = {label: compare(label, seed, args.nltk_data) for seed, label in enumerate(NEW_LABELS)}
    header = [
        "New label",
        "Model",
        "Micro F",
        "Macro F",
        "New label's F",
        "Old: micro F",
        "macro F",
    ]
    rows = [
        [label, name, *(f"{value:.3f}" for value in scores.values())]
        for label, models in runs.items()
        for name, scores in models.items()
    ]
    print_table(header, rows)
    save_result("updating", {"runs": runs})


if __name__ == "__main__":
    main()
