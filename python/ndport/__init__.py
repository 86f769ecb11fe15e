"""Zero-copy tensor exchange between NumPy, PyTorch, JAX and native kernels."""

from . import _arrays, _operators, _streams
from ._arrays import *  # noqa: F403
from ._operators import *  # noqa: F403
from ._streams import *  # noqa: F403

__version__ = "0.1.0"

__all__ = ["get_include", "load_inline"]
__all__ += _arrays.__all__
__all__ += _operators.__all__
__all__ += _streams.__all__

TYPE_CHECKING = False  # importing typing would take longer than all of ndport
if TYPE_CHECKING:
    from ._build import get_include, load_inline
else:

    def __getattr__(name: str) -> object:
        """Imports the parts that need much of the standard library when they are first used."""
        from importlib import import_module

        if name == "testing":
            return import_module(".testing", __name__)
        if name in ("get_include", "load_inline"):
            return getattr(import_module("._build", __name__), name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __dir__() -> list[str]:
        return [*__all__, "__version__", "testing"]


del TYPE_CHECKING
