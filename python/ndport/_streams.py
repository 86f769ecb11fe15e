"""Device streams."""

from ndport._core import use_stream

__all__ = ["use_stream"]
