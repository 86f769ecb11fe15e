"""Help for testing your own operators, and your own library's DLPack support."""

from . import _conformance, _operators
from ._conformance import *  # noqa: F403
from ._operators import *  # noqa: F403

__all__: list[str] = []
__all__ += _conformance.__all__
__all__ += _operators.__all__
