"""The components and training settings of each preset."""

import json

from ..errors import ConfigError

# Batches start at one document and grow by 0.5% a step, so a batch is always about a 200th of
# the documents seen so far. One setting then suits any corpus: a small one gets enough steps and
# evaluations, and a large one isn't slowed down by them.
_SHARED = """
[nlp]
lang = {lang}
pipeline = ["{component}"]
batch_size = 256

[components]

[components.{component}]
factory = "{component}"

[components.{component}.model]
@architectures = "{architecture}"
exclusive_classes = {exclusive}
ngram_size = 2
length = "auto"
rank = "auto"
nO = null
{encoder}
[training]
dropout = {dropout}
max_epochs = 10
max_steps = 0
eval_frequency = 100
patience = 1000

[training.batcher]
@batchers = "spacy.batch_by_sequence.v1"
get_length = null

[training.batcher.size]
@schedules = "compounding.v1"
start = 1.0
stop = {largest_batch}
compound = 1.005

[training.optimizer]
@optimizers = "Adam.v1"
learn_rate = 0.001
use_averages = false

[training.score_weights]
cats_headline = 1.0
cats_score = null
{second_score} = 0.0
"""

_ENCODER = """
[components.{component}.model.tok2vec]
@architectures = "spacy.Tok2Vec.v2"

[components.{component}.model.tok2vec.embed]
@architectures = "spacy.MultiHashEmbed.v2"
width = 64
attrs = ["NORM", "SHAPE"]
rows = [5000, 1000]
include_static_vectors = false

[components.{component}.model.tok2vec.encode]
@architectures = "spacy.MaxoutWindowEncoder.v2"
width = 64
depth = 2
window_size = 1
maxout_pieces = 2
"""

PRESETS = {
    "linear": {
        "architecture": "spacy-membound.TextCatLinear.v2",
        "encoder": "",
        "dropout": 0.0,
        "largest_batch": 1024.0,
    },
    "cnn": {
        "architecture": "spacy-membound.TextCatLinearCNN.v2",
        "encoder": _ENCODER,
        "dropout": 0.1,
        "largest_batch": 256.0,
    },
}


def preset_config(name: str, *, lang: str, multilabel: bool) -> str:
    """A preset's config text, without paths, corpora, callback or logger."""
    if name not in PRESETS:
        raise ConfigError(
            f'There is no preset "{name}".',
            "Choose linear, cnn or transformer. Without PyTorch, choose linear or cnn.",
        )
    component = "textcat_multilabel" if multilabel else "textcat"
    settings = dict(PRESETS[name])
    settings["encoder"] = str(settings["encoder"]).format(component=component)
    settings["second_score"] = "cats_macro_f" if multilabel else "cats_accuracy"
    return _SHARED.format(
        lang=json.dumps(lang), component=component, exclusive=json.dumps(not multilabel), **settings
    )
