import copy
import pickle

import numpy
import pytest
from thinc.api import SGD, Adam, Model, RAdam

from spacy_membound.compat.params import pop_array_gradient
from spacy_membound.optim import adam as engine_optimizer
from spacy_membound.optim import sums
from spacy_membound.optim.adam import finish_update
from spacy_membound.optim.gradients import Gradients
from tests.engine.pipelines import (
    assert_close,
    assert_identical,
    collect,
    engine_gradients,
    make,
    make_docs,
    make_examples,
    parameters,
    pop_gradients,
    stock_gradients,
)

OPTIMIZERS = {
    "weight decay": lambda: Adam(0.01, L2=0.1, use_averages=False),
    "L2 in the gradient": lambda: Adam(0.01, L2=0.1, L2_is_weight_decay=False),
    "tight clip": lambda: Adam(0.01, grad_clip=0.01, eps=1e-3),
    "no clip, schedules": lambda: Adam([0.01, 0.02, 0.005], beta1=[0.9, 0.5], grad_clip=0.0),
    "RAdam": lambda: RAdam(0.01),
    "SGD": lambda: SGD(0.1, L2=0.1),
}


def table_model(shape):
    weights = numpy.random.default_rng(0).normal(size=shape).astype("float32")
    return Model("table", lambda model, X, is_train: (X, None), params={"W": weights})


def state(nlp, optimizer):
    stores = [optimizer.mom1, optimizer.mom2, optimizer.averages]
    keys = [(node.id, name) for node, name in parameters(nlp)]
    weights = [node.get_param(name) for node, name in parameters(nlp)]
    return weights + [store[key] for store in stores if store for key in keys]


@pytest.mark.parametrize("head", ["ensemble", "bow2"])
@pytest.mark.parametrize("name", OPTIMIZERS)
def test_steps_and_state_match_stock(name, head, monkeypatch):
    monkeypatch.setattr(engine_optimizer, "BLOCK", 100 if head == "ensemble" else 10**5)
    ours, stock = make(head), make(head)
    our_optimizer, stock_optimizer = OPTIMIZERS[name](), OPTIMIZERS[name]()
    if head == "bow2":
        for nlp in (ours, stock):
            nlp.get_pipe("textcat").model.get_ref("output_layer").get_param("W")[2**18 :] = 0
    for step in range(4):
        # The third step has no new gradient, and stock takes it all the same.
        if step != 2:
            docs = make_docs(ours, [4, 3], seed=step)
            # Both get the same gradient: Adam would magnify the rounding of tiny values.
            for (node, param), gradient in zip(parameters(stock), engine_gradients(ours, docs)[0]):
                node.inc_grad(param, gradient)
            for node, param in parameters(ours):
                pop_array_gradient(node, param)
            collect(ours, docs)[0].commit()
        finish_update(ours.get_pipe("textcat").model, our_optimizer, threads=2)
        stock.get_pipe("textcat").model.finish_update(stock_optimizer)
        our_optimizer.step_schedules()
        stock_optimizer.step_schedules()
    for actual, expected in zip(state(ours, our_optimizer), state(stock, stock_optimizer)):
        numpy.testing.assert_allclose(actual, expected, rtol=0, atol=1e-5 * abs(expected).max())
    assert list(our_optimizer.nr_update.values()) == list(stock_optimizer.nr_update.values())


def test_training_ends_with_the_weights_of_stock():
    ours, stock = make(listener=True), make(listener=True)
    our_optimizer, stock_optimizer = Adam(eps=1e-3), Adam(eps=1e-3)
    for step in range(5):
        docs = make_docs(ours, [40, 9], seed=step)
        collect(ours, docs, tile_size=16)[0].commit()
        stock.update(make_examples(docs), drop=0.0, sgd=False)
        for name in ours.pipe_names:
            finish_update(ours.get_pipe(name).model, our_optimizer)
            stock.get_pipe(name).finish_update(stock_optimizer)
    assert_close(state(ours, our_optimizer), state(stock, stock_optimizer))


def test_threads_change_no_bit_of_a_step(monkeypatch):
    monkeypatch.setattr(engine_optimizer, "BLOCK", 64)
    results = []
    for threads in (1, 3):
        nlp, optimizer = make(), Adam()
        collect(nlp, make_docs(nlp, [30]))[0].commit()
        finish_update(nlp.get_pipe("textcat").model, optimizer, threads=threads)
        results.append(state(nlp, optimizer))
    assert_identical(*results)


def test_moments_of_unused_rows_never_become_denormal():
    model, optimizer, gradients = table_model((3, 4)), Adam(), Gradients()
    gradients.add_rows(model, "W", numpy.array([1]), numpy.ones((1, 4), dtype="float32"))
    gradients.commit()
    for _ in range(1000):
        finish_update(model, optimizer)
        moments = abs(optimizer.mom1[model.id, "W"])
        assert ((moments == 0) | (moments >= numpy.finfo("float32").tiny)).all()


@pytest.mark.parametrize("inspected", [False, True])
def test_a_sparse_step_replaces_the_optimizers_rule(inspected):
    model, gradients, calls = table_model((9, 2)), Gradients(), []
    before = model.get_param("W").copy()
    model.attrs["sparse_step"] = lambda node, param, rows, values, _: calls.append((rows, values))
    gradients.add_rows(model, "W", numpy.array([7, 2, 7]), numpy.ones((3, 2), dtype="float32"))
    gradients.commit()
    if inspected:
        model.get_grad("W")
    finish_update(model, Adam())
    finish_update(model, Adam())
    [(rows, values)] = calls
    assert rows.tolist() == [2, 7] and values.tolist() == [[1, 1], [2, 2]]
    assert (model.get_param("W") == before).all()


@pytest.mark.parametrize("shape", [(50,), (50, 3), (50, 2, 2), (100_000, 1)])
def test_repeated_rows_add_up(shape, monkeypatch):
    monkeypatch.setattr(sums, "MERGE_VALUES", 40)
    model, rng = table_model(shape), numpy.random.default_rng(0)
    expected, gradients = numpy.zeros(shape, dtype="float32"), Gradients()
    for i, n in enumerate([30, 0, 1, 30, 7]):
        rows = rng.integers(0, shape[0], (n, 2))
        values = rng.normal(size=(n, *shape[1:])).astype("float32")
        gradients.add_rows(model, "W", rows, values)
        numpy.add.at(expected, rows, values[:, None])
        if i % 2 == 0:
            gradients.commit()
    numpy.testing.assert_allclose(model.get_grad("W"), expected, atol=1e-5)


def test_the_model_sees_nothing_before_the_commit():
    nlp = make()
    gradients, _ = collect(nlp, make_docs(nlp, [20]))
    assert not any(node.has_grad(name) for node, name in parameters(nlp))
    gradients.commit()
    assert all(node.has_grad(name) for node, name in parameters(nlp))


@pytest.mark.parametrize("engine_first", [True, False])
def test_committed_gradients_add_to_those_of_stock(engine_first):
    nlp = make()
    docs = make_docs(nlp, [20, 5])
    once, _ = stock_gradients(nlp, docs)
    steps = [
        lambda: nlp.update(make_examples(docs), drop=0.0, sgd=False),
        lambda: collect(nlp, docs)[0].commit(),
    ]
    for step in steps[::-1] if engine_first else steps:
        step()
    assert_close(pop_gradients(nlp), [2 * gradient for gradient in once])


def test_stocks_own_step_uses_committed_gradients():
    results = []
    for step in (finish_update, Model.finish_update):
        nlp, optimizer = make(), Adam()
        collect(nlp, make_docs(nlp, [20]))[0].commit()
        step(nlp.get_pipe("textcat").model, optimizer)
        assert not any(gradient.any() for gradient in pop_gradients(nlp))
        results.append(state(nlp, optimizer))
    assert_close(*results, tolerance=1e-5)


@pytest.mark.parametrize(
    "duplicate", [Model.copy, copy.deepcopy, lambda model: pickle.loads(pickle.dumps(model))]
)
def test_a_model_with_sparse_gradients_can_be_copied_and_saved(duplicate):
    nlp = make()
    model, docs = nlp.get_pipe("textcat").model, make_docs(nlp, [20])
    saved = model.to_bytes()
    collect(nlp, docs)[0].commit()
    assert model.to_bytes() == saved
    twin = duplicate(model)
    copied = [node.get_grad(name) for node in twin.walk() for name in node.param_names]
    assert_identical(copied, pop_gradients(nlp))


@pytest.mark.parametrize("head", ["ensemble", "bow2"])
def test_gradients_travel_between_twin_models_without_their_zeros(head):
    sender, receiver = make(head, listener=True), make(head, listener=True)
    docs = make_docs(sender, [3])
    arrays = collect(sender, docs)[0].to_arrays([pipe.model for _, pipe in sender.pipeline])
    for array in arrays.values():
        array.flags.writeable = False
    n_weights = sum(node.get_param(name).size for node, name in parameters(sender))
    assert sum(array.size for array in arrays.values()) < 0.75 * n_weights
    gradients = Gradients()
    for _ in range(2):
        gradients.add_arrays([pipe.model for _, pipe in receiver.pipeline], arrays)
    gradients.commit()
    expected = [2 * gradient for gradient in engine_gradients(sender, docs)[0]]
    assert_identical(pop_gradients(receiver), expected)
