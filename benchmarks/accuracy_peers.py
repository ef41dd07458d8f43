"""One peer of accuracy.py, from raw text to test predictions, in a process of its own.

Each imports only its own library, so that its peak memory is its own.
"""

import json
import re
import sys
from functools import partial
from itertools import product
from pathlib import Path
from statistics import median
from typing import Any

# Each document's labels.
Labels = list[list[str]]
# A label with fewer dev documents than this shares its threshold with the others.
_OWN_THRESHOLD = 5


def read_split(folder: Path, name: str) -> tuple[list[str], Labels]:
    with (folder / f"{name}.jsonl").open(encoding="utf8") as lines:
        records = [json.loads(line) for line in lines]
    return [r["text"] for r in records], [r.get("labels") or [r["label"]] for r in records]


def fit_thresholds(scores: Any, gold: Any) -> Any:
    import numpy

    def best(scores: Any, gold: Any) -> float:
        def f_score(threshold: float) -> float:
            found = scores > threshold
            return (found & gold).sum() / (found.sum() + gold.sum())

        return max(sorted(numpy.linspace(-0.8, 0.4, 25), key=abs), key=f_score)

    shared = best(scores, gold)
    return [best(s, g) if g.sum() >= _OWN_THRESHOLD else shared for s, g in zip(scores.T, gold.T)]


def best_on_dev(
    folder: Path, vectorizers: list[Any], classifiers: list[Any], *, thresholds: bool = True
) -> Labels:
    """The test predictions of the pair that does best on dev; of the first, in a tie."""
    import numpy
    from sklearn.base import clone
    from sklearn.metrics import f1_score
    from sklearn.multiclass import OneVsRestClassifier
    from sklearn.preprocessing import MultiLabelBinarizer

    (texts, labels), (dev_texts, dev_labels) = (read_split(folder, s) for s in ("train", "dev"))
    binarizer = MultiLabelBinarizer().fit(labels)
    Y, gold = binarizer.transform(labels), binarizer.transform(dev_labels) > 0
    is_exclusive = max(map(len, labels)) == 1

    def predict(model: Any, limits: Any, X: Any) -> Any:
        if is_exclusive:
            return model.predict(X)[:, None] == numpy.arange(Y.shape[1])
        return model.decision_function(X) > limits

    fitted = []
    for vectorizer in vectorizers:
        X, X_dev = vectorizer.fit_transform(texts), vectorizer.transform(dev_texts)
        for model in map(clone, classifiers):
            model = (
                model.fit(X, Y.argmax(1)) if is_exclusive else OneVsRestClassifier(model).fit(X, Y)
            )
            is_tuned = thresholds and not is_exclusive
            limits = fit_thresholds(model.decision_function(X_dev), gold) if is_tuned else 0
            score = f1_score(gold, predict(model, limits, X_dev), average="micro")
            fitted.append((score, vectorizer, model, limits))
    _, vectorizer, model, limits = max(fitted, key=lambda entry: entry[0])
    found = predict(model, limits, vectorizer.transform(read_split(folder, "test")[0]))
    return [list(row) for row in binarizer.inverse_transform(found)]


def run_svm(folder: Path, seed: int, seconds: float, *, kind: str) -> Labels:
    from sklearn.feature_extraction.text import TfidfVectorizer
    from sklearn.svm import LinearSVC

    tfidf = partial(TfidfVectorizer, sublinear_tf=True)
    if kind == "plain":
        return best_on_dev(folder, [tfidf()], [LinearSVC(random_state=seed)], thresholds=False)
    vectorizers = [] if kind == "characters" else [tfidf(), tfidf(ngram_range=(1, 2), min_df=2)]
    if median(map(len, read_split(folder, "train")[0])) < 200:
        vectorizers += [tfidf(analyzer="char_wb", ngram_range=sizes) for sizes in ((1, 4), (2, 5))]
    return best_on_dev(
        folder, vectorizers, [LinearSVC(C=C, random_state=seed) for C in (1, 0.3, 5)]
    )


def run_sgd(folder: Path, seed: int, seconds: float) -> Labels:
    from sklearn.feature_extraction.text import HashingVectorizer, TfidfTransformer
    from sklearn.linear_model import SGDClassifier
    from sklearn.pipeline import make_pipeline

    hashing = make_pipeline(
        HashingVectorizer(ngram_range=(1, 2), alternate_sign=False, norm=None),
        TfidfTransformer(sublinear_tf=True),
    )
    classifiers = [SGDClassifier(alpha=alpha, random_state=seed) for alpha in (1e-4, 1e-3, 1e-5)]
    return best_on_dev(folder, [hashing], classifiers)


def fasttext_line(text: str) -> str:
    """fastText splits at spaces only, so it wants case folded and punctuation set apart."""
    return " ".join(re.findall(r"\w+|[^\w\s]", text.lower()))


def run_fasttext(folder: Path, seed: int, seconds: float) -> Labels:
    import floret

    path = folder / "fasttext.txt"
    texts, labels = read_split(folder, "train")
    with path.open("w", encoding="utf8") as file:
        for text, (label,) in zip(texts, labels):
            file.write(f"__label__{label} {fasttext_line(text)}\n")

    def predict(model: Any, name: str) -> Labels:
        found, _ = model.predict([fasttext_line(text) for text in read_split(folder, name)[0]])
        return [[best[0].removeprefix("__label__")] for best in found]

    # It learns per document, so long ones need many large steps. Short ones may want subwords.
    if median(map(len, texts)) < 200:
        grid = [
            {"lr": lr, "epoch": 25, "minn": n, "maxn": 2 * n} for lr, n in product((0.2, 1), (0, 2))
        ]
    else:
        grid = [{"lr": 3.0, "epoch": 100, "minn": 0, "maxn": 0}]
    results = []
    for settings, ngrams in product(grid, (2, 1)):
        model = floret.train_supervised(
            str(path), dim=16, wordNgrams=ngrams, thread=1, seed=seed, verbose=0, **settings
        )
        right = sum(a == b for a, b in zip(predict(model, "dev"), read_split(folder, "dev")[1]))
        results.append((right, predict(model, "test")))
    return max(results, key=lambda result: result[0])[1]


def run_stock(folder: Path, seed: int, seconds: float, *, is_ensemble: bool) -> Labels:
    """`spacy init config`'s text classifier, trained by `spacy train`, which chooses on dev."""
    import spacy
    from spacy.cli.init_config import init_config
    from spacy.cli.train import train
    from spacy.tokens import DocBin

    from .accuracy_allowance import limited

    config = init_config(lang="en", pipeline=["textcat"], optimize="efficiency")
    config["training"].update(
        batcher=limited(config["training"]["batcher"], seconds), max_epochs=100, eval_frequency=400
    )
    if is_ensemble:
        default = spacy.blank("en").get_factory_meta("textcat").default_config
        config["components"]["textcat"]["model"] = default["model"]
    config["system"]["seed"] = seed
    nlp = spacy.blank("en")
    all_labels = sorted({label for (label,) in read_split(folder, "train")[1]})
    for name in ("train", "dev"):
        docs = DocBin()
        for text, labels in zip(*read_split(folder, name)):
            doc = nlp.make_doc(text)
            doc.cats = {label: float(label in labels) for label in all_labels}
            docs.add(doc)
        config["paths"][name] = str(folder / f"{name}.spacy")
        docs.to_disk(config["paths"][name])
    config.to_disk(folder / "stock.cfg", interpolate=False)
    train(folder / "stock.cfg", folder / "stock")

    def predict(nlp: Any, name: str) -> Labels:
        return [[max(doc.cats, key=doc.cats.get)] for doc in nlp.pipe(read_split(folder, name)[0])]

    # The last model has trained for longer than the last that was evaluated.
    gold = read_split(folder, "dev")[1]
    models = [spacy.load(folder / "stock" / name) for name in ("model-best", "model-last")]
    nlp = max(models, key=lambda nlp: sum(a == b for a, b in zip(predict(nlp, "dev"), gold)))
    return predict(nlp, "test")


PEERS = {
    "svm": partial(run_svm, kind="plain"),
    "svm_tuned": partial(run_svm, kind="tuned"),
    "svm_characters": partial(run_svm, kind="characters"),
    "sgd": run_sgd,
    "fasttext": run_fasttext,
    "bow": partial(run_stock, is_ensemble=False),
    "ensemble": partial(run_stock, is_ensemble=True),
}


def main() -> None:
    name, path, seed, seconds = sys.argv[1:]
    predicted = PEERS[name](Path(path), int(seed), float(seconds))
    rows = (json.dumps({"labels": labels}) + "\n" for labels in predicted)
    Path(path, "predicted.jsonl").write_text("".join(rows))


if __name__ == "__main__":
    main()
