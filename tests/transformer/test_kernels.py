import numpy
import pytest
import torch
from torch.nn import functional

from spacy_membound.engine.transformer.kernels import LeanKernels
from spacy_membound.engine.transformer.runner import span_keys


def kernels(n_spans, width, seed=0):
    return LeanKernels(span_keys(seed, range(n_spans), [0] * n_spans), width)


def test_dropout_keeps_cells_at_its_rate_and_independently():
    with kernels(8, 100):
        first, second = (functional.dropout(torch.ones(8, 100, 256), 0.1) for _ in range(2))
    assert first.unique().tolist() == pytest.approx([0, 1 / 0.9])
    dropped = (first == 0).float()
    assert dropped.mean() == pytest.approx(0.1, abs=0.003)
    assert abs(dropped.mean(dim=(0, 1)) - 0.1).max() < 0.05
    assert abs(dropped.mean(dim=2) - 0.1).max() < 0.09
    for other in (second == 0, *(dropped.roll(1, axis) for axis in range(3))):
        assert (dropped * other).mean() == pytest.approx(0.01, abs=0.0015)


@pytest.mark.parametrize("length", [13, 200])
def test_attention_with_dropout_has_the_gradient_of_its_formula(length):
    generator = torch.Generator().manual_seed(0)
    Q, K, V, dY = (torch.randn(2, length, 3, 4, generator=generator) for _ in range(4))
    inputs = [X.requires_grad_() for X in (Q, K, V)]
    Q, K, V, dY = (X.transpose(1, 2) for X in (Q, K, V, dY))
    visible = (torch.arange(length) < torch.tensor([[length], [7]]))[:, None, None]
    with kernels(2, length):
        Y = functional.scaled_dot_product_attention(Q, K, V, attn_mask=visible, dropout_p=0.3)
    with kernels(2, length):
        mask = functional.dropout(torch.ones(2, 3, length, length), 0.3)
    S = (Q.double() @ K.double().mT / 2).masked_fill(~visible, -numpy.inf)
    expected = ((S.softmax(dim=-1) * mask) @ V.double()).float()
    torch.testing.assert_close(Y, expected)
    torch.testing.assert_close(*(torch.autograd.grad(Z, inputs, dY) for Z in (Y, expected)))
