import itertools

import pytest

import ndport as nd

_spaces = (f"libraries{number}" for number in itertools.count())


def _as_numpy(value):
    if isinstance(value, list):
        return [_as_numpy(item) for item in value]
    return nd.convert(value, "numpy", device="cpu") if isinstance(value, nd.NDArray) else value


@pytest.fixture
def define():
    """Defines an operator whose kernel is NumPy's."""
    with nd.Library(next(_spaces)) as library:

        def with_kernel(schema, kernel, backward=None):
            op = library.define(schema)
            library.impl(op.name, "CPU", lambda *args: kernel(*_as_numpy(list(args))))
            if backward:
                op.register_backward(backward)
            return op

        yield with_kernel


@pytest.fixture
def twice(define):
    return define("twice(Tensor{T [*s] contiguous} x) -> Tensor{T [*s]}", lambda x: x + x)
