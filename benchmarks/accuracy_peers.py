"""One peer of accuracy.py, from raw text to a test score, in a process of its own.

Each imports only its own library, so that its peak memory is its own.
"""

import json
import os
import re
import sys
from functools import partial
from pathlib import Path
from statistics import mean
from typing import Any


def read_split(folder: Path, name: str) -> tuple[list[str], list[str]]:
    with (folder / f"{name}.jsonl").open(encoding="utf8") as lines:
        records = [json.loads(line) for line in lines]
    return [record["text"] for record in records], [record["label"] for record in records]


def best_on_dev(folder: Path, vectorizers: list[Any], classifiers: list[Any]) -> list[str]:
    """The test predictions of the pair that does best on dev; of the first, in a tie."""
    from sklearn.base import clone

    (texts, labels), (dev_texts, dev_labels) = (read_split(folder, s) for s in ("train", "dev"))
    fitted = []
    for vectorizer in vectorizers:
        X, X_dev = vectorizer.fit_transform(texts), vectorizer.transform(dev_texts)
        for classifier in map(clone, classifiers):
            score = classifier.fit(X, labels).score(X_dev, dev_labels)
            fitted.append((score, vectorizer, classifier))
    _, vectorizer, classifier = max(fitted, key=lambda entry: entry[0])
    return classifier.predict(vectorizer.transform(read_split(folder, "test")[0]))


def run_svm(folder: Path, seed: int, seconds: float) -> list[str]:
    from sklearn.feature_extraction.text import TfidfVectorizer
    from sklearn.svm import LinearSVC

    vectorizers = [TfidfVectorizer(sublinear_tf=True, ngram_range=(1, n), min_df=2) for n in (1, 2)]
    return best_on_dev(folder, vectorizers, [LinearSVC(C=C, random_state=seed) for C in (1, 10)])


def run_sgd(folder: Path, seed: int, seconds: float) -> list[str]:
    from sklearn.feature_extraction.text import HashingVectorizer, TfidfTransformer
    from sklearn.linear_model import SGDClassifier
    from sklearn.pipeline import make_pipeline

    hashing = make_pipeline(
        HashingVectorizer(ngram_range=(1, 2), alternate_sign=False, norm=None),
        TfidfTransformer(use_idf=False, sublinear_tf=True),
    )
    classifiers = [SGDClassifier(alpha=alpha, random_state=seed) for alpha in (1e-4, 1e-3, 1e-5)]
    return best_on_dev(folder, [hashing], classifiers)


def fasttext_line(text: str) -> str:
    """fastText splits at spaces only, so it wants case folded and punctuation set apart."""
    return " ".join(re.findall(r"\w+|[^\w\s]", text.lower()))


def run_fasttext(folder: Path, seed: int, seconds: float) -> list[str]:
    import floret

    path = folder / "fasttext.txt"
    with path.open("w", encoding="utf8") as file:
        for text, label in zip(*read_split(folder, "train")):
            file.write(f"__label__{label} {fasttext_line(text)}\n")
    # The best of a few settings on dev. It learns per document, so long ones need many epochs.
    model = floret.train_supervised(
        str(path), lr=3.0, epoch=100, dim=10, thread=os.cpu_count(), seed=seed, verbose=0
    )
    labels, _ = model.predict([fasttext_line(text) for text in read_split(folder, "test")[0]])
    return [best[0].removeprefix("__label__") for best in labels]


def run_stock(folder: Path, seed: int, seconds: float, *, is_ensemble: bool) -> list[str]:
    """`spacy init config`'s text classifier, trained by `spacy train`."""
    import spacy
    from spacy.cli.init_config import init_config
    from spacy.cli.train import train
    from spacy.tokens import DocBin

    from .accuracy_allowance import limited

    config = init_config(lang="en", pipeline=["textcat"], optimize="efficiency")
    config["training"].update(
        batcher=limited(config["training"]["batcher"], seconds), max_epochs=10, patience=0
    )
    if is_ensemble:
        # The component's default model. One evaluation of it would use up the allowance, so
        # it has a token dev set, spends the time on training, and is scored as it ends.
        default = spacy.blank("en").get_factory_meta("textcat").default_config
        config["components"]["textcat"]["model"] = default["model"]
    else:
        config["training"]["eval_frequency"] = 500
    config["nlp"]["batch_size"] = 4
    config["system"]["seed"] = seed
    nlp = spacy.blank("en")
    all_labels = sorted(set(read_split(folder, "train")[1]))
    for name in ("train", "dev"):
        docs = DocBin()
        for text, label in zip(*read_split(folder, name)):
            doc = nlp.make_doc(text)
            doc.cats = {other: float(other == label) for other in all_labels}
            docs.add(doc)
            if is_ensemble and name == "dev":
                break
        config["paths"][name] = str(folder / f"{name}.spacy")
        docs.to_disk(config["paths"][name])
    config.to_disk(folder / "stock.cfg", interpolate=False)
    train(folder / "stock.cfg", folder / "stock")
    nlp = spacy.load(folder / "stock" / ("model-last" if is_ensemble else "model-best"))
    return [max(doc.cats, key=doc.cats.get) for doc in nlp.pipe(read_split(folder, "test")[0])]


PEERS = {
    "bow": partial(run_stock, is_ensemble=False),
    "ensemble": partial(run_stock, is_ensemble=True),
    "svm": run_svm,
    "sgd": run_sgd,
    "fasttext": run_fasttext,
}


def main() -> None:
    name, path, seed, seconds = sys.argv[1:]
    folder = Path(path)
    predicted = PEERS[name](folder, int(seed), float(seconds))
    accuracy = mean(float(a == b) for a, b in zip(predicted, read_split(folder, "test")[1]))
    (folder / "scores.json").write_text(json.dumps({"cats_accuracy": accuracy}))


if __name__ == "__main__":
    main()
