import random

import numpy
import pytest
import spacy
import torch
from spacy.tokens import Doc
from transformers import AutoConfig, AutoModel, AutoTokenizer, PreTrainedTokenizerFast

from spacy_membound.engine.routing import compile_classifier
from spacy_membound.engine.transformer.batches import sort_into_batches
from spacy_membound.engine.transformer.wordpieces import warn_of_cut
from spacy_membound.errors import ConfigError
from tests.engine.pipelines import (
    assert_close,
    assert_identical,
    collect,
    engine_scores,
    pop_gradients,
    stock_scores,
)
from tests.transformer.pipelines import (
    HEADS,
    WORDS,
    Calls,
    assert_matches_stock,
    build,
    engine_gradients,
    make,
    make_docs,
    pop_torch_gradients,
    shim,
    spans,
    stock_gradients,
)
from tests.transformer.support import MINILM


@pytest.mark.parametrize("seed", range(24))
def test_scores_and_gradients_match_stock(tiny_bert, seed):
    rng = random.Random(seed)
    window = rng.choice([1, 3, 8, 20, 60])
    strided = spans(window=window, stride=rng.randint(max(window // 4, 1), window))
    nlp = make(
        tiny_bert,
        HEADS[seed % 4],
        get_spans=[strided, spans("sent"), strided, spans("doc"), strided][seed % 5],
        pooling="sum" if seed % 7 == 3 else "mean",
        grad_factor=rng.choice([1.0, 0.3]),
        exclusive=rng.random() < 0.7,
        embedded=seed % 15 == 5,
    )
    lengths = [
        rng.choice([1, window, window + 1, rng.randint(2, 20 + 3 * window)]) for _ in range(4)
    ]
    assert_matches_stock(
        nlp,
        make_docs(nlp, lengths, seed),
        tile_size=rng.choice([16, 50, 128, 512]),
        keep_bytes=rng.choice([0, 200_000, 1 << 30]),
    )


def test_minilm_matches_stock():
    nlp = make(MINILM, get_spans=spans(window=32, stride=24))
    text = "The Senate didn't pass the 1984 budget (see p. 12), and\n\nnobody was surprised. "
    assert_matches_stock(nlp, [nlp.make_doc(text * 4), nlp.make_doc("Why not?")], tile_size=64)


@pytest.mark.parametrize("family", ["roberta", "distilbert", "mpnet"])
def test_other_families_and_byte_level_wordpieces_match_stock(tmp_path, family):
    from tokenizers import ByteLevelBPETokenizer

    pairs = ByteLevelBPETokenizer(trim_offsets=family != "mpnet")
    pairs.train_from_iterator([" ".join(WORDS)] * 2, 300, special_tokens=["<s>", "<pad>"])
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=pairs._tokenizer, pad_token="<pad>")
    tokenizer.save_pretrained(tmp_path)
    sizes = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    inner = {"hidden_dim" if family == "distilbert" else "intermediate_size": 24}
    config = AutoConfig.for_model(family, vocab_size=300, pad_token_id=1, **sizes, **inner)
    # So small that nothing is dropped, but the code for dropout runs.
    config.update({name: 1e-12 for name in config.to_dict() if "dropout" in name})
    AutoModel.from_config(config).save_pretrained(tmp_path)
    nlp = make(tmp_path, transformer_config={})
    assert_matches_stock(nlp, make_docs(nlp, [40, 3, 17]), tile_size=64, keep_bytes=0)


def test_a_tokenizer_without_offsets_matches_stock(tiny_bert, tmp_path):
    from transformers import BertJapaneseTokenizer

    vocab = AutoTokenizer.from_pretrained(tiny_bert).get_vocab()
    (tmp_path / "words.txt").write_text("\n".join(sorted(vocab, key=vocab.get)))
    nlp = make(tiny_bert)
    tokenizer = BertJapaneseTokenizer(str(tmp_path / "words.txt"), model_max_length=64)
    shim(nlp)._hfmodel.tokenizer = tokenizer
    assert not tokenizer.is_fast
    assert_matches_stock(nlp, make_docs(nlp, [30, 4]), tile_size=32)


def test_a_span_past_the_models_limit_is_cut_as_in_stock_with_a_warning(tiny_bert, capsys):
    nlp = make(tiny_bert, get_spans=spans("doc"))
    warn_of_cut.cache_clear()
    assert_matches_stock(nlp, make_docs(nlp, [2500, 9]), tile_size=64)
    assert capsys.readouterr().err.count("more than the 64 wordpieces") == 1


@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_hugging_faces_own_checkpointing_does_not_change_the_gradient(tiny_bert):
    nlp = make(tiny_bert, dropout=True)
    docs = make_docs(nlp, [20])
    expected, _ = engine_gradients(nlp, docs)
    shim(nlp)._model.gradient_checkpointing_enable()
    assert_identical(engine_gradients(nlp, docs)[0], expected)


def test_empty_and_blank_documents_change_nothing_for_the_others(tiny_bert):
    nlp = make(tiny_bert)
    [doc], empty, blank = make_docs(nlp, [30]), Doc(nlp.vocab), Doc(nlp.vocab, words=["\n"])
    scores = engine_scores(nlp, [empty, doc, blank])
    numpy.testing.assert_allclose(scores[1:], stock_scores(nlp, [doc, blank]), atol=1e-5)
    assert numpy.isfinite(scores).all()


@pytest.mark.parametrize("head", ["ensemble", "cnn"])
def test_kept_and_recomputed_activations_give_the_same_gradient_with_dropout(tiny_bert, head):
    nlp = make(tiny_bert, head, dropout=True)
    docs, calls = make_docs(nlp, [100, 7, 31]), Calls(nlp)
    state = torch.get_rng_state()
    kept, _ = engine_gradients(nlp, docs, tile_size=48, keep_bytes=1 << 30)
    n_spans = calls.pop_spans()
    assert n_spans == 17 + 1 + 5
    for keep_bytes in (0, 100_000):
        recomputed, _ = engine_gradients(nlp, docs, tile_size=48, keep_bytes=keep_bytes)
        assert_identical(recomputed, kept)
        assert n_spans < calls.pop_spans() < 2 * n_spans
    assert torch.equal(state, torch.get_rng_state())
    other, _ = engine_gradients(nlp, docs, tile_size=48, seed=1)
    assert abs(other[0] - kept[0]).max() > 0.05 * abs(kept[0]).max()


def test_dropout_depends_on_neither_the_tiles_nor_the_split_of_a_batch(tiny_bert):
    nlp = make(tiny_bert, dropout=True)
    docs = make_docs(nlp, [60, 7, 31])
    whole, _ = engine_gradients(nlp, docs, tile_size=512)
    models = [pipe.model for _, pipe in nlp.pipeline]
    total, _ = collect(nlp, docs[:1], tile_size=32)
    total.add_arrays(models, collect(nlp, docs[1:], first=1, tile_size=64)[0].to_arrays(models))
    total.commit()
    assert_close(pop_torch_gradients(nlp) + pop_gradients(nlp), whole)


def test_a_frozen_transformer_gets_no_gradient_and_its_head_gets_stocks(tiny_bert):
    nlp = make(tiny_bert, dropout=True)
    docs = make_docs(nlp, [70, 5])
    nlp.get_pipe("transformer").set_annotations(docs, nlp.get_pipe("transformer").predict(docs))
    expected, _ = stock_gradients(nlp, docs, exclude=["transformer"])
    actual, _ = engine_gradients(nlp, docs, train_encoder=False, tile_size=16, keep_bytes=0)
    assert not actual[0].any()
    assert_close(actual, expected)


def test_the_loss_scale_is_taken_out_once_however_many_batches_add_up(tiny_bert):
    plain = make(tiny_bert)
    expected, _ = stock_gradients(plain, make_docs(plain, [50, 9]))
    nlp = make(tiny_bert, mixed_precision=True)
    docs = make_docs(nlp, [50, 9])
    for first, doc in enumerate(docs):
        collect(nlp, [doc], first=first, tile_size=32)[0].commit()
    assert_close(pop_torch_gradients(nlp), expected[:1])


def test_batches_are_sized_in_wordpieces_and_hardly_padded():
    lengths = numpy.random.default_rng(0).integers(3, 120, 200)
    batches = sort_into_batches(lengths, 512)
    assert sorted(numpy.concatenate(batches)) == list(range(200))
    padded = [len(batch) * lengths[batch].max() for batch in batches]
    assert max(padded) <= 512 and sum(padded) < 1.08 * lengths.sum()


def test_sentence_spans_without_sentences_name_the_remedy(tiny_bert):
    nlp = make(tiny_bert, get_spans=spans("sent"))
    with pytest.raises(ConfigError, match="sentencizer"):
        engine_scores(nlp, [nlp.make_doc("the law of the people")])


@spacy.registry.span_getters("tests.halves.v1")
def halves():
    return lambda docs: [[doc[: len(doc) // 2 + 1], doc[len(doc) // 2 :]] for doc in docs]


@pytest.mark.parametrize(
    "options, reason",
    [
        ({"get_spans": {"@span_getters": "tests.halves.v1"}}, "span getter of its own"),
        ({"get_spans": spans(window=4, stride=6)}, "stride is larger"),
        ({"pooling": "max"}, "neither reduce_mean nor reduce_sum"),
    ],
)
def test_what_the_engine_cannot_do_is_left_to_the_general_path(tiny_bert, options, reason):
    compiled = compile_classifier(build(tiny_bert, **options), "textcat")
    assert compiled.engine is None and reason in compiled.reason
