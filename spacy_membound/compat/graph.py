"""Tells stock layers by the function that they run. Names can be reused by any layer."""

from importlib import import_module

from thinc.api import Model

_THINC = """add array_getitem chain concatenate dropout expand_window gelu hashembed layernorm
    linear list2ragged logistic maxout noop parametricattention parametricattention_v2 ragged2list
    reduce_first reduce_last reduce_max reduce_mean reduce_sum residual resizable softmax
    softmax_activation sparselinear with_array with_cpu"""
_MODULES = {name: f"thinc.layers.{name}" for name in _THINC.split()} | {
    "extract_ngrams": "spacy.ml.extract_ngrams",
    "featureextractor": "spacy.ml.featureextractor",
    "staticvectors": "spacy.ml.staticvectors",
    "listener": "spacy.pipeline.tok2vec",
}
_KINDS = {id(import_module(module).forward): name for name, module in _MODULES.items()}


def layer_kind(node: Model) -> str | None:
    """The name of the stock module whose forward pass the node runs, or None."""
    if type(node).__call__ is not Model.__call__ or node.shims:
        return None
    return _KINDS.get(id(node._func))


def layer_package(node: Model) -> str:
    """The package that defines the node's forward pass."""
    return (getattr(node._func, "__module__", None) or "").partition(".")[0]
