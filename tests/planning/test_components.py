import re

import pytest
import spacy
from spacy.training import Example

from spacy_membound.errors import BudgetError
from spacy_membound.planning.docbins import survey_docbins
from spacy_membound.planning.parts import phase_bytes
from spacy_membound.planning.weights import declared_weights
from spacy_membound.units import GiB, MiB
from tests.helpers import make_records, small_config, write_docbin

from .helpers import BOW_V3, UNTILED, plan_for, reference_nlp, stats


def part_named(plan, pattern):
    [part] = [part for part in plan.parts if re.search(pattern, part.name)]
    return part


@pytest.mark.parametrize("factory", ["ner", "tagger", "senter", "spancat"])
def test_weights_are_counted_before_they_exist(factory):
    nlp = spacy.blank("en")
    pipe = nlp.add_pipe(factory)
    declared = sum(weights.size for weights in declared_weights(pipe.model))
    gold = {"tags": ["A", "B"], "entities": ["U-X", "O"], "spans": {"sc": [(0, 1, "X")]}}
    nlp.initialize(lambda: [Example.from_dict(nlp.make_doc("a b"), gold)])
    real = sum(n.get_param(name).size for n in pipe.model.walk() for name in n.param_names)
    assert declared == pytest.approx(real, rel=0.1)


def test_an_ner_with_large_embeddings_does_not_fit():
    nlp = reference_nlp()
    nlp.add_pipe("ner", config={"model": {"tok2vec": {"embed_size": 2_000_000}}})
    with pytest.raises(BudgetError, match="ner: hashembed table") as caught:
        plan_for(nlp, 512, stats(length=50)).check()
    # Tables of 2 million rows and of three times 1 million, each with a gradient and two moments.
    assert int(re.search(r"(\d+)MiB", caught.value.remedy)[1]) * MiB > 4 * 5_000_000 * 96 * 4


def test_a_batch_that_cannot_be_split_is_costed_whole():
    nlp = reference_nlp({"training.batcher.size": 100})
    nlp.add_pipe("ner")
    plan = plan_for(nlp, 64_000, stats(length=200))
    assert "20,000 tokens" in part_named(plan, "in training").name


def test_a_component_that_no_classifier_needs_is_not_run_on_dev():
    nlp = reference_nlp({"training.frozen_components": ["ner"]})
    nlp.add_pipe("ner")
    plan = plan_for(nlp, 512, stats(10, 1_000_000))
    assert plan.fits and part_named(plan, "ner: hashembed").n_bytes > MiB


def test_docs_for_other_components_are_costed():
    nlp = reference_nlp({"training.annotating_components": ["merge_entities"]})
    nlp.add_pipe("merge_entities", first=True)
    with pytest.raises(BudgetError, match="Docs of 2,000,000 tokens"):
        plan_for(nlp, 512, stats(10, 2_000_000)).check()


def test_a_bag_of_words_is_charged_to_the_host_beside_a_gpu():
    plan = plan_for(reference_nlp(BOW_V3), 4096, stats(n_labels=500), gpu=256)
    table = part_named(plan, "bag-of-words")
    assert plan.fits and not table.on_gpu and table.n_bytes > GiB
    assert part_named(plan, "CUDA's compiler").n_bytes == 66 * MiB


def test_giving_up_speed_keeps_what_decides_the_result():
    plan = plan_for(reference_nlp(), 512, stats(10, 100_000))
    lean = plan.leaner(50 * MiB)
    assert 50 * MiB <= plan.peak_bytes - lean.peak_bytes < 150 * MiB
    leanest = plan.leaner(GiB)
    assert leanest.leaner(1) is None
    assert leanest.settings.tile_size == plan.settings.tile_size
    assert (leanest.update_tokens, leanest.batch_tokens) == (plan.update_tokens, plan.batch_tokens)


@pytest.mark.parametrize("limit", [0, 7])
def test_the_survey_counts_what_spacys_reader_gives(tmp_path, limit):
    nlp = spacy.blank("en")
    write_docbin(tmp_path / "a.spacy", nlp, make_records(5), labels="abc")
    write_docbin(tmp_path / "b.spacy", nlp, make_records(9, seed=1))
    changes = {"paths.train": str(tmp_path), "corpora.train.limit": limit}
    found = survey_docbins(small_config(bounded=False, **changes).interpolate(), "train")
    lengths = [len(eg) for eg in spacy.training.Corpus(tmp_path, limit=limit)(nlp)]
    assert (found.n_docs, found.n_tokens) == (len(lengths), sum(lengths))
    assert (found.max_length, found.labels) == (max(lengths), ("a", "b", "c"))


def test_tiny_documents_cost_more_than_their_tokens_on_the_general_path():
    peaks = [
        plan_for(reference_nlp(UNTILED | {"training.batcher.size": n}), 4096, stats(10**4, length))
        for n, length in [(1000, 4), (10, 400)]
    ]
    tiny, usual = (phase_bytes(plan.parts, "train") for plan in peaks)
    # Two Docs, each with room for 30 tokens of 128 bytes.
    assert tiny > usual + 990 * 2 * 30 * 128


def test_a_small_corpus_lowers_the_linear_models_peak_but_not_what_must_fit():
    model = {"@architectures": "spacy-membound.TextCatLinear.v2", "exclusive_classes": True}
    nlp = spacy.blank("en")
    nlp.add_pipe("textcat", config={"model": model | {"length": 2**18, "rank": 0}})
    small, large = (plan_for(nlp, 2048, stats(n, 100, n_labels=200)) for n in (200, 10**5))
    # The table is a MiB a label.
    assert part_named(small, "TF-IDF").n_bytes < 50 * MiB
    assert part_named(large, "TF-IDF").n_bytes > 200 * MiB
    assert small.smallest_budget() > 300 * MiB
