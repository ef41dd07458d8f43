"""The transformer preset on TREC questions, beside `linear`, scikit-learn and SetFit.

python -m benchmarks.trec --nltk-data FOLDER [--part fine-tuned|few|setfit|epochs]

It needs the `transformers` extra. Each part adds its figures to results/trec.json.
"""

import argparse
import json
import os
import time
from collections import Counter
from importlib.util import find_spec
from pathlib import Path
from statistics import mean
from tempfile import TemporaryDirectory
from typing import Any

import srsly
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.pipeline import make_pipeline
from sklearn.svm import LinearSVC
from spacy.training.initialize import init_nlp
from spacy.util import registry

from spacy_membound import TextClassifier
from spacy_membound.config.init_config import build_config
from spacy_membound.config.transformer_preset import ENGLISH
from spacy_membound.corpus.reader import create_corpus
from spacy_membound.training.dev_data import with_dev
from spacy_membound.training.run import train

from .accuracy_data import Records, load_task
from .measure import RESULTS, print_table, save_result

SHOTS = 50


def ours(splits: dict[str, Records], folder: Path, preset: str, **options: Any) -> float:
    """Test accuracy of a preset as `init-config` writes it. Without dev data, it has none."""
    config = build_config(preset, max_memory="2GiB", **options)
    for name, records in splits.items():
        srsly.write_jsonl(folder / f"{name}.jsonl", records)
        if name != "test":
            config["paths"][name] = str(folder / f"{name}.jsonl")
    config = config if "dev" in splits else with_dev(config, None)
    train(config, folder / "run", overwrite=True, quiet=True)
    return TextClassifier.load(folder / "run" / "model-best").score(folder / "test.jsonl")


def columns(records: Records) -> tuple[list[str], list[str]]:
    return [r["text"] for r in records], [r["label"] for r in records]


def svm(splits: dict[str, Records], ngrams: int) -> float:
    model = make_pipeline(TfidfVectorizer(sublinear_tf=True, ngram_range=(1, ngrams)), LinearSVC())
    return model.fit(*columns(splits["train"])).score(*columns(splits["test"]))


def setfit(splits: dict[str, Records], folder: Path, seed: int) -> float:
    """On the same encoder, with the 20 pairs an example of SetFit's paper."""
    from datasets import Dataset
    from setfit import SetFitModel, Trainer, TrainingArguments

    model = SetFitModel.from_pretrained(ENGLISH)
    arguments = TrainingArguments(
        output_dir=str(folder), num_iterations=20, seed=seed, save_strategy="no", report_to="none"
    )
    Trainer(model=model, args=arguments, train_dataset=Dataset.from_list(splits["train"])).train()
    texts, labels = columns(splits["test"])
    return mean(bool(guess == gold) for guess, gold in zip(model.predict(texts), labels))


def timed(function: Any, *args: Any, **options: Any) -> dict[str, float]:
    started = time.process_time()
    accuracy = function(*args, **options)
    return {"accuracy": accuracy, "cpu_seconds": time.process_time() - started}


def fine_tuned(splits: dict[str, Records], folder: Path, seed: int) -> dict[str, Any]:
    return {name: timed(ours, splits, folder, name) for name in ("linear", "transformer")}


def few_examples(splits: dict[str, Records]) -> dict[str, Records]:
    seen: Counter[str] = Counter()
    first = [
        r for r in splits["train"] if not seen.update([r["label"]]) and seen[r["label"]] <= SHOTS
    ]
    return {"train": first, "test": splits["test"]}


def few(splits: dict[str, Records], folder: Path, seed: int) -> dict[str, Any]:
    """No system gets dev data: 50 examples a label are all that there is."""
    splits = few_examples(splits)
    return {
        "svm, words": timed(svm, splits, 1),
        "svm, words and pairs": timed(svm, splits, 2),
        "linear": timed(ours, splits, folder, "linear"),
        "frozen": timed(ours, splits, folder, "transformer", frozen=True),
    }


def few_setfit(splits: dict[str, Records], folder: Path, seed: int) -> dict[str, Any]:
    if not find_spec("setfit"):
        raise SystemExit("This part needs SetFit: pip install setfit")
    return {"setfit": timed(setfit, few_examples(splits), folder, seed)}


def epochs(splits: dict[str, Records], folder: Path, seed: int) -> dict[str, Any]:
    """Two frozen epochs from an empty cache, in the preset's own batches."""
    srsly.write_jsonl(path := folder / "train.jsonl", splits["train"])
    config = build_config("transformer", max_memory="2GiB", frozen=True)
    config["paths"]["train"] = str(path)
    config["corpora"]["dev"] = config["corpora"]["train"]
    nlp = init_nlp(config)
    batcher = registry.resolve({"batcher": config["training"]["batcher"]})["batcher"]
    examples, optimizer = list(create_corpus(path)(nlp)), nlp.create_optimizer()
    result = {}
    for name in ("first", "second"):
        started = time.perf_counter()
        for batch in batcher(examples):
            nlp.update(batch, sgd=optimizer, exclude=["transformer"], annotates=["transformer"])
        result[name] = {"seconds": time.perf_counter() - started}
    return result


PARTS = {"fine-tuned": fine_tuned, "few": few, "setfit": few_setfit, "epochs": epochs}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nltk-data", type=Path, default=os.environ.get("NLTK_DATA"))
    parser.add_argument("--part", choices=PARTS, action="append")
    parser.add_argument("--seeds", type=int, default=3)
    args = parser.parse_args()
    for part in args.part or PARTS:
        runs = []
        for seed in range(args.seeds):
            with TemporaryDirectory() as folder:
                os.environ["SPACY_MEMBOUND_CACHE"] = folder
                splits = load_task("qc", seed, nltk_data=args.nltk_data)
                runs.append(PARTS[part](splits, Path(folder), seed))
        keys = list(next(iter(runs[0].values())))
        rows = [[n, *(f"{mean(run[n][k] for run in runs):.3f}" for k in keys)] for n in runs[0]]
        print_table([part, *keys], rows)
        earlier = RESULTS / "trec.json"
        results = json.loads(earlier.read_text()) if earlier.exists() else {}
        save_result("trec", {**results, part: runs})


if __name__ == "__main__":
    main()
