import contextlib

import pytest

from logitry import InvalidRequest


@contextlib.contextmanager
def refused(param, saying=None):
    """The block raises InvalidRequest for `param`, with a message that names it or else holds `saying`."""
    with pytest.raises(InvalidRequest) as caught:
        yield
    assert caught.value.param == param
    assert (saying or param) in str(caught.value)
