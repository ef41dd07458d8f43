"""How many of crossval's likeliest label errors are real, on movie reviews with flipped labels.

The peer ranks by the same margin, from scikit-learn's out-of-fold logistic regression.
"""

import argparse
import csv
import os
import random
from pathlib import Path

import srsly
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import StratifiedKFold, cross_val_predict
from sklearn.pipeline import make_pipeline

from spacy_membound.config.init_config import build_config
from spacy_membound.crossval.run import cross_validate
from spacy_membound.crossval.study import LABEL_ERRORS

from .accuracy_data import Records, find_corpus, read_movie_reviews
from .measure import print_table, save_result, work_dir

FLIPPED_SHARE = 0.05
FOLDS = 5
TOP = 50


def our_suspects(records: Records, work: Path) -> list[str]:
    srsly.write_jsonl(work / "reviews.jsonl", records)
    config = build_config("linear", max_memory="1GiB")
    config["paths"]["train"] = str(work / "reviews.jsonl")
    cross_validate(config, work / "folds", n_folds=FOLDS, overwrite=True)
    with (work / "folds" / LABEL_ERRORS).open(encoding="utf8") as file:
        return [row["id"] for row in csv.DictReader(file)]


def peer_suspects(records: Records) -> list[str]:
    texts, gold = [r["text"] for r in records], [int(r["label"] == "pos") for r in records]
    model = make_pipeline(TfidfVectorizer(sublinear_tf=True), LogisticRegression(C=10))
    folds = StratifiedKFold(FOLDS, shuffle=True, random_state=0)
    scores = cross_val_predict(model, texts, gold, cv=folds, method="predict_proba")
    return [records[i]["id"] for i in scores[range(len(gold)), gold].argsort()]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nltk-data", type=Path, default=os.environ.get("NLTK_DATA"))
    parser.add_argument("--seeds", type=int, default=1)
    args = parser.parse_args()
    runs = []
    for seed in range(args.seeds):
        records = read_movie_reviews(find_corpus("movie_reviews", args.nltk_data))
        flipped = set()
        for record in random.Random(seed).sample(records, round(FLIPPED_SHARE * len(records))):
            record["label"] = {"neg": "pos", "pos": "neg"}[record["label"]]
            flipped.add(record["id"])
        ours, theirs = our_suspects(records, work_dir("label_errors")), peer_suspects(records)
        runs.append(
            {
                "seed": seed,
                "flipped": len(flipped),
                "in_top": len(flipped & set(ours[:TOP])),
                "in_peers_top": len(flipped & set(theirs[:TOP])),
                "listed": len(ours),
                "in_list": len(flipped & set(ours)),
            }
        )
    header = ["Seed", "Flipped", f"In our top {TOP}", "In scikit-learn's", "Listed", "In the list"]
    print_table(header, [list(run.values()) for run in runs])
    save_result("label_errors", {"top": TOP, "folds": FOLDS, "runs": runs})


if __name__ == "__main__":
    main()
