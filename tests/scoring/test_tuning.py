import numpy
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit, softmax
from sklearn.calibration import calibration_curve
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import f1_score

from spacy_membound.scoring.calibration import Calibration
from spacy_membound.scoring.fit_calibration import fit_calibration
from spacy_membound.scoring.fit_thresholds import fit_thresholds
from spacy_membound.scoring.reliability import Reliability
from spacy_membound.scoring.score_table import ScoreTable, gold_codes


def table_of(scores, gold, known=None, max_bytes=1 << 24):
    table = ScoreTable(scores.shape[1], max_bytes)
    known = numpy.ones(gold.shape, bool) if known is None else known
    for rows in numpy.array_split(numpy.arange(len(gold)), 3):
        table.add(scores[rows].astype("f"), gold_codes(gold[rows].astype("f"), known[rows]))
    return table


def exclusive_task(n, n_labels=4, seed=0):
    """Logits that are the true ones, and labels drawn from them."""
    rng = numpy.random.default_rng(seed)
    Z = 2 * rng.standard_normal((n, n_labels))
    return Z, numpy.eye(n_labels)[(Z + rng.gumbel(size=Z.shape)).argmax(axis=1)]


def multilabel_task(n, offsets, seed=0):
    rng = numpy.random.default_rng(seed)
    Z = 2.5 * rng.standard_normal((n, len(offsets))) + offsets
    return Z, rng.random(Z.shape) < expit(Z)


@pytest.mark.parametrize("distortion", [0.02, 0.4, 1, 3, 10])
def test_the_true_temperature_is_found_and_the_order_is_kept(distortion):
    Z, gold = exclusive_task(4000)
    scores = softmax(distortion * Z, axis=1).astype("f")
    calibration = fit_calibration(table_of(scores, gold), exclusive=True)
    assert calibration.scale == pytest.approx(1 / distortion, rel=0.06)
    calibrated = calibration.apply(scores)
    assert (calibrated.argmax(axis=1) == scores.argmax(axis=1)).all()
    assert abs(calibrated - softmax(Z, axis=1)).mean() < 0.01


@pytest.mark.parametrize("distortion", [0.5, 8])
def test_the_share_of_labels_that_were_given_at_random_is_found(distortion):
    Z, gold = exclusive_task(8000)
    gold[::5] = gold[::-1][::5]
    scores = softmax(distortion * Z, axis=1)
    calibration = fit_calibration(table_of(scores, gold), exclusive=True)
    assert calibration.noise == pytest.approx(0.2, abs=0.04)
    assert calibration.scale == pytest.approx(1 / distortion, rel=0.15)


def test_multilabel_calibration_matches_logistic_regression_on_the_known_cells():
    Z, gold = multilabel_task(3000, [-1, -2, -3])
    known = numpy.random.default_rng(1).random(Z.shape) < 0.7
    scores = expit(0.4 * Z - 1)
    any_label = numpy.log(1 - (1 - scores).prod(axis=1, keepdims=True)) + 0 * Z
    X = numpy.stack([0.4 * Z - 1, any_label], axis=2)
    peer = LogisticRegression(C=1e4, tol=1e-8).fit(X[known], gold[known])
    for max_bytes in 1 << 24, 500:
        table = table_of(scores, gold & known, known, max_bytes)
        found = fit_calibration(table, exclusive=False).apply(scores.astype("f"))
        table.close()
        assert_allclose(found.ravel(), peer.predict_proba(X.reshape(-1, 2))[:, 1], atol=0.01)


@pytest.mark.parametrize("exclusive", [True, False])
@pytest.mark.parametrize("n", [3, 20, 500])
@pytest.mark.parametrize("score", [0.8, 0.999, 1.0])
def test_a_dev_set_without_mistakes_raises_scores_only_as_far_as_its_size_allows(
    exclusive, n, score
):
    gold = numpy.eye(2)[numpy.arange(n) % 2]
    scores = numpy.where(gold, score, 1 - score).astype("f")
    best = fit_calibration(table_of(scores, gold), exclusive=exclusive).apply(scores).max(axis=1)
    assert (best >= score - 1e-4).all()
    assert (1 - best >= (1 - score) / n).all()


@pytest.mark.parametrize("exclusive", [True, False])
@pytest.mark.parametrize("score", [0.5, 0.1, 0.0])
def test_worthless_scores_become_even_and_are_never_reversed(exclusive, score):
    gold = numpy.eye(2)[numpy.arange(200) % 2]
    scores = numpy.where(gold, score, 1 - score).astype("f")
    calibration = fit_calibration(table_of(scores, gold), exclusive=exclusive)
    assert calibration.scale > 0
    assert_allclose(calibration.apply(scores), 0.5, atol=0.21)


def test_thresholds_raise_f_on_new_documents_and_rare_labels_share_one():
    labels, offsets = list("abcdefg"), [0, -2, -4, -10, -10, -10, -30]
    shifts = numpy.array([1.5, -1.5, -1, -1, -1, -1, 0])
    (Z, gold), (new_Z, new_gold) = (multilabel_task(n, offsets, n) for n in (1500, 20_000))
    table, found = table_of(expit(Z + shifts), gold), {}
    for metric in "micro_f", "macro_f":
        tuned = fit_thresholds(table, labels, Calibration(exclusive=False), metric)
        assert set(tuned.thresholds) == set("abc")
        thresholds = tuned.thresholds_for(labels, 0.5)
        assert (thresholds[3:] == tuned.threshold).all()
        found[metric] = expit(new_Z + shifts) >= thresholds

    def f(chosen, average):
        return f1_score(new_gold, chosen, average=average, zero_division=0)

    assert f(found["micro_f"], "micro") > f(new_Z > 0, "micro") - 0.01
    assert f(found["micro_f"], "micro") > f(new_Z + shifts > 0, "micro") + 0.02
    assert f(found["macro_f"], "macro") > f(new_Z + shifts > 0, "macro") + 0.02


def test_without_a_mistake_the_thresholds_stay_in_the_middle():
    gold = numpy.eye(3)[numpy.arange(32) % 2]
    table = table_of(numpy.where(gold, 0.99, 0.01), gold)
    tuned = fit_thresholds(table, "abc", Calibration(exclusive=False))
    assert_allclose(tuned.thresholds_for("abc", 0), 0.5, atol=0.1)


def test_reliability_matches_scikit_learn():
    rng = numpy.random.default_rng(0)
    scores = rng.uniform(0.3, 1, 1000)
    right = rng.random(1000) < scores**2
    reliability = Reliability()
    for rows in slice(300), slice(300, None):
        reliability.add(scores[rows], right[rows])
    shares, means = calibration_curve(right, scores, n_bins=10)
    counts = numpy.histogram(scores, numpy.arange(3, 11) / 10)[0]
    found = [list(row.values()) for row in reliability.bins()]
    assert_allclose(found, numpy.stack([counts, means, shares], axis=1))
    assert reliability.error() == pytest.approx(counts @ abs(means - shares) / 1000)
