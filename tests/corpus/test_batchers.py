import random
from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from spacy.training.initialize import init_nlp
from spacy.util import registry

from spacy_membound import ConfigError
from spacy_membound.corpus.balanced import batch_balanced
from spacy_membound.corpus.batchers import batch_by_memory, batch_by_tokens
from spacy_membound.corpus.reader import create_corpus
from tests.helpers import small_config, write_jsonl


@settings(derandomize=True)
@given(lengths=st.lists(st.integers(0, 50)), size=st.integers(1, 40))
def test_batch_by_tokens_never_discards(lengths, size):
    docs = ["x" * n for n in lengths]
    batches = list(batch_by_tokens(size=size)(docs))
    assert [doc for batch in batches for doc in batch] == docs
    assert all(len(batch) == 1 or sum(map(len, batch)) <= size for batch in batches)


def test_a_size_schedule_goes_on_across_epochs():
    size = {"@schedules": "compounding.v1", "start": 1, "stop": 100, "compound": 2}
    block = {"@batchers": "spacy-membound.batch_by_tokens.v1", "size": size}
    batcher = registry.resolve({"batcher": block})["batcher"]
    assert [len(batch) for _ in range(2) for batch in batcher("x" * 7)] == [1, 2, 4, 7]


def test_batch_by_memory_takes_the_plans_size(docbin):
    nlp = init_nlp(small_config(**{"paths.train": str(docbin), "paths.dev": str(docbin)}))
    examples = list(create_corpus(docbin)(nlp)) * 200
    limit = nlp.membound.plan.batch_tokens
    first = next(batch_by_memory()(examples))
    assert limit - max(map(len, examples)) < sum(map(len, first)) <= limit


def test_batch_by_memory_needs_a_budget(nlp, docbin):
    with pytest.raises(ConfigError, match="bound_memory"):
        next(batch_by_memory()(create_corpus(docbin)(nlp)))


@pytest.mark.parametrize("form", [list, iter, lambda examples: [eg.copy() for eg in examples]])
def test_balanced_batches_give_each_label_an_equal_share(nlp, tmp_path, form):
    labels = ["common"] * 1470 + ["rare"] * 27 + ["rarest"] * 3
    path = write_jsonl(tmp_path / "data.jsonl", [{"text": x, "label": x} for x in labels])
    random.seed(0)
    batches = list(batch_balanced(size=64)(form(create_corpus(path)(nlp))))
    drawn = Counter(eg.text for batch in batches for eg in batch)
    assert [len(batch) for batch in batches] == [64] * 23 + [28]
    assert len(drawn) == 3 and all(430 < n < 570 for n in drawn.values())
