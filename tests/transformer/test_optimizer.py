import numpy
import pytest
import torch
from thinc.api import SGD, Adam, PyTorchGradScaler, PyTorchShim, RAdam

from spacy_membound.optim.torch_adam import finish_shim_update
from spacy_membound.optim.torch_gradients import TorchGradient


def make_shim(**options):
    torch.manual_seed(0)
    return PyTorchShim(torch.nn.Linear(37, 11), **options)


def set_gradients(shim, step):
    generator = torch.Generator().manual_seed(step)
    for parameter in shim._model.parameters():
        parameter.grad = torch.randn(parameter.shape, generator=generator) * 10.0 ** -(step % 4)
        parameter.grad[0] = 0


@pytest.mark.parametrize(
    "make_optimizer",
    [
        lambda: Adam(0.01, L2=0.01, use_averages=False),
        lambda: Adam(0.01, L2=0.1, L2_is_weight_decay=False, eps=1e-3),
        lambda: Adam([0.0, 0.01, 0.02], L2=0.5, grad_clip=0.0),
        lambda: RAdam(0.01),
        lambda: SGD(0.01),
    ],
)
def test_steps_and_state_match_thincs(make_optimizer):
    ours, theirs = make_shim(), make_shim()
    optimizer, stock = make_optimizer(), make_optimizer()
    for step in range(70):
        # One step has no gradient, as after a batch of empty texts.
        for shim in (ours, theirs) if step != 5 else ():
            set_gradients(shim, step)
        finish_shim_update(ours, optimizer, threads=1)
        theirs.finish_update(stock)
        optimizer.step_schedules()
        stock.step_schedules()
    torch.testing.assert_close(ours._model.state_dict(), theirs._model.state_dict())
    for name in ("mom1", "mom2", "averages", "nr_update"):
        actual, expected = getattr(optimizer, name) or {}, getattr(stock, name) or {}
        assert [key for _, key in actual] == [key for _, key in expected]
        for a, b in zip(actual.values(), expected.values()):
            assert type(a) is type(b)
            numpy.testing.assert_allclose(a, b, rtol=1e-4, atol=1e-6)


def test_an_overflow_skips_the_step_and_lowers_the_scale():
    shim = make_shim(grad_scaler=PyTorchGradScaler(enabled=True, init_scale=8.0))
    before = shim._model.bias.clone()
    gradient = TorchGradient(shim)
    gradient.add_arrays({"bias": numpy.full(11, numpy.inf, dtype="float32")})
    gradient.commit()
    finish_shim_update(shim, Adam(0.01), threads=1)
    assert torch.equal(shim._model.bias, before) and shim._model.bias.grad is None
    assert shim._grad_scaler._scale.item() == 4.0


def test_a_gradient_that_is_not_committed_leaves_the_earlier_one_alone():
    shim = make_shim()
    for commit in (True, False, True):
        gradient = TorchGradient(shim)
        with gradient.collecting():
            shim._model(torch.ones(1, 37)).sum().backward()
        if commit:
            gradient.commit()
    assert shim._model.bias.grad.tolist() == [2.0] * 11
