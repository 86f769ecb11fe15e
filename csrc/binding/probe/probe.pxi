cdef extern from "binding/probe/probe.h":
    object ndp_probe_module()


def _probe():
    """The native half of the conformance checker, as a module."""
    return ndp_probe_module()
