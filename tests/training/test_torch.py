from contextlib import nullcontext

import pytest
import spacy
from thinc.api import PyTorchWrapper, Softmax, chain, list2ragged, reduce_mean

from spacy_membound.compat.language import shim_parameters
from spacy_membound.distributed.replica import Replica
from spacy_membound.errors import DivergedError
from spacy_membound.training.run import train
from spacy_membound.training.session import Trainer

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


@pytest.fixture
def config(data):
    listener = {"@architectures": "spacy.Tok2VecListener.v1", "width": 16, "upstream": "*"}
    model = {"@architectures": "tests.TorchHead.v1", "tok2vec": listener}
    return run_config(data, max_memory="2GiB", **{"components.textcat.model": model})


def pytorch_weights(nlp):
    return shim_parameters(nlp.get_pipe("textcat").model)[0].detach()


def test_a_pytorch_layer_resumes_exactly(config, tmp_path, crash):
    train(config, tmp_path / "whole")
    crash(7, config, tmp_path / "out")
    train(config, tmp_path / "out", resume=True)
    docs = [spacy.load(tmp_path / run / "model-last")("topica1 law") for run in ("whole", "out")]
    assert docs[0].cats == docs[1].cats and len(set(docs[0].cats.values())) == 3


def test_a_replica_whose_pytorch_weights_have_drifted_has_another_checksum(config):
    replica = Replica(config)
    before = replica.checksum()
    assert Replica(config).checksum() == before
    pytorch_weights(replica._session.nlp)[0, 0] += 1e-6
    assert replica.checksum() != before


def test_ruined_pytorch_weights_are_not_saved(config, tmp_path):
    class Ruining(Trainer):
        def update(self, *args):
            super().update(*args)
            pytorch_weights(self.session.nlp)[0, 0] = float("nan")

    def trainer(session):
        return nullcontext(Ruining(session))

    with pytest.raises(DivergedError, match="weights of textcat have overflowed"):
        train(config, tmp_path, checkpoint_seconds=0, trainer=trainer)
    assert not (tmp_path / "model-last").exists()
