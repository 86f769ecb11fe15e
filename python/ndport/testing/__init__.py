"""Help for testing your own operators, and your own library's DLPack support."""

from ndport.testing._check_op import check_op
from ndport.testing._conformance import assert_dlpack_conforms
from ndport.testing._operators import assert_no_kernel, assert_no_op, dummy_tensor

__all__ = ["assert_dlpack_conforms", "assert_no_kernel", "assert_no_op", "check_op", "dummy_tensor"]

for _name in __all__:
    globals()[_name].__module__ = __name__  # so that a pickle names no private module
