import pytest
import spacy
from thinc.api import PyTorchWrapper, Softmax, chain, list2ragged, reduce_mean

from spacy_membound.training.run import train

from .runs import run_config

torch = pytest.importorskip("torch")


@spacy.registry.architectures("tests.TorchHead.v1")
def build_torch_head(tok2vec):
    head = torch.nn.Sequential(torch.nn.Linear(16, 8), torch.nn.Dropout(0.3), torch.nn.Tanh())
    output = Softmax(3, 8)
    model = chain(tok2vec, list2ragged(), reduce_mean(), PyTorchWrapper(head), output)
    model.attrs["multi_label"] = False
    model.set_ref("output_layer", output)
    return model


def test_a_pytorch_layer_resumes_exactly(data, tmp_path, crash):
    listener = {"@architectures": "spacy.Tok2VecListener.v1", "width": 16, "upstream": "*"}
    model = {"@architectures": "tests.TorchHead.v1", "tok2vec": listener}
    config = run_config(data, max_memory="2GiB", **{"components.textcat.model": model})
    train(config, tmp_path / "whole")
    crash(7, config, tmp_path / "out")
    train(config, tmp_path / "out", resume=True)
    docs = [spacy.load(tmp_path / run / "model-last")("topica1 law") for run in ("whole", "out")]
    assert docs[0].cats == docs[1].cats and len(set(docs[0].cats.values())) == 3
