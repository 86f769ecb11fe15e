"""A call with no tensor result makes no heap allocation, Python's own included."""

import json
from pathlib import Path

import pytest

SCRIPT = """
    import ctypes, itertools, json, numpy, torch, ndport as nd

    count = ctypes.CDLL(None).allocation_count
    count.restype = ctypes.c_long
    native = nd.load_library({path!r})

    def per_call(call):
        for _ in range(20):
            call()
        before = count()
        for _ in itertools.repeat(None, 1000):
            call()
        return round((count() - before) / 1000, 1)

    found = dict()
    for x in (numpy.ones((4, 4), "float32"), torch.ones(4, 4), nd.ones((4, 4))):
        more, sizes, row = [x] * 8, [1000] * 50, x[0]
        found[type(x).__name__] = dict(
            plain=per_call(lambda: native.nop(x, x, x)),
            mixed=per_call(lambda: native.mixed(x, more, sizes, "name", k=0.5, b=x)),
            written=per_call(lambda: native.fill(row, 1.0)),
            result=per_call(lambda: native.scale(row)),
        )
    print(json.dumps(found))
"""


@pytest.mark.counts_memory
def test_no_heap_allocation(compile_library, native_path, run_python):
    counter = compile_library(Path(__file__).with_name("count_allocations.c").read_text())
    variables = {"LD_PRELOAD": str(counter), "PYTHONMALLOC": "malloc", "NDPORT_SAFE_READERS": "0"}
    found = json.loads(run_python(SCRIPT.format(path=str(native_path)), **variables).stdout)
    results = [counts.pop("result") for counts in found.values()]
    assert min(results) >= 1, "the counter does not count"
    none = {"plain": 0, "mixed": 0, "written": 0}
    assert found == {"ndarray": none, "Tensor": none, "NDArray": none}
