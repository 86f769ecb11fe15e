"""Help for testing your own operators, and your own library's DLPack support."""

from ._conformance import *
from ._operators import *

__all__ = ["assert_dlpack_conforms", "assert_no_kernel", "assert_no_op", "dummy_tensor"]
