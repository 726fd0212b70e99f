"""mpi4py's own test suite, fetched with its source package, on MPICH and Open MPI over prepost."""

import re
import sys
from importlib.metadata import version

import pytest
from jobs import counters, rails_used, succeed
from stacks import CACHE, STACKS, mpiexec, prefix

pytestmark = pytest.mark.conda

# What each MPI fails without prepost too. docs/mpi.md gives the causes.
EXCEPTIONS = {
    "mpich": [
        "test_comm_topo.TestTopoWorld*.testDistgraphcomm",
        "test_mpiabi.*.testGetFortranInfo",
    ],
    "ompi": ["test_ulfm.*.testRevoke"],
}


@pytest.fixture(scope="module")
def main():
    """The suite's entry point, for the version of mpi4py that is installed."""
    source = CACHE / f"mpi4py-{version('mpi4py')}"
    if not source.exists():
        download = [sys.executable, "-m", "pip", "download", "--no-deps", "--no-binary", "mpi4py"]
        succeed([*download, "--dest", CACHE, f"mpi4py=={version('mpi4py')}"], 600)
        succeed(["tar", "-xf", f"{source}.tar.gz", "-C", CACHE])
    return source / "test/main.py"


def suite(main, stack, *selection):
    """It stops at the first failure, which could leave the other rank waiting."""
    args = [str(main), "--no-builddir", "--no-numpy", "--failfast", "--verbose", *selection]
    library = f"MPI4PY_LIBMPI={prefix(stack.mpi) / 'lib'}"
    return ["env", library, *mpiexec(stack, 2, sys.executable, args, bind=False)]


@pytest.mark.parametrize("mpi", EXCEPTIONS)
def test_the_suite_passes(mpi, main, tmp_path):
    left_out = [f"-x{pattern}" for pattern in EXCEPTIONS[mpi]]
    command = suite(main, STACKS[f"{mpi}+prepost"], *left_out)
    report = succeed(command, 900, PREPOST_STATS=tmp_path).stderr
    assert int(re.findall(r"Ran (\d+) tests", report)[-1]) > 2000
    endpoints = counters(tmp_path)
    assert rails_used(endpoints) == {"shm"}
    assert sum(endpoint["messages_received"] > 10_000 for endpoint in endpoints) == 2
