import os
import shlex
import subprocess
import sysconfig
from pathlib import Path

import pytest

HERE = Path(__file__).parent


@pytest.fixture(scope="session")
def toy(tmp_path_factory):
    """Compiles the toy library's C half, and tells this process and its workers where it is."""
    library = tmp_path_factory.mktemp("toy") / "toy.so"
    includes = [f"-I{sysconfig.get_path('include')}", f"-I{HERE.parents[1] / 'csrc/include'}"]
    compiler = shlex.split(os.environ.get("CC", "cc"))
    subprocess.run(
        [*compiler, "-shared", "-fPIC", *includes, HERE / "toy.c", "-o", library], check=True
    )
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TOY_LIBRARY", str(library))
        yield
