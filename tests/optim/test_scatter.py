import numpy
import pytest
from thinc.api import NumpyOps

from spacy_membound.optim.scatter import scatter_add


@pytest.mark.parametrize("width", range(1, 12))
def test_rows_of_any_width_add_up_as_in_a_loop(width):
    rng = numpy.random.default_rng(width)
    table, values = (rng.normal(size=(n, width)).astype("float32") for n in (7, 50))
    places, expected = rng.integers(0, 7, 50), table.copy()
    for place, row in zip(places, values):
        expected[place] += row
    scatter_add(NumpyOps(), table, places, values)
    numpy.testing.assert_array_equal(table, expected)
