"""A kernel tester that needs only the operator's schema."""

from .driver import check_op

__all__ = ["check_op"]
