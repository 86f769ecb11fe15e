import pytest

import ndport as nd
from processes import cargo


@pytest.fixture(scope="module", autouse=True)
def kernels(tmp_path_factory):
    """A library that this process has loaded, from a cache that other processes share."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("NDPORT_CACHE_DIR", str(tmp_path_factory.getbasetemp() / "travel-cache"))
        cargo.load("travel")
        yield nd.ops.travel
