"""mpi4py's own test suite, fetched with its source package, on both ports."""

import re
import sys
from importlib.metadata import version

import pytest
from jobs import NATIVE, case, counters, job, port_of, succeed, used
from stacks import CACHE, DEBIAN, STACKS, mpiexec, prefix

# What each MPI fails without prepost too. docs/testing.md gives the causes.
EXCEPTIONS = {
    "mpich": [
        "test_comm_topo.TestTopoWorld*.testDistgraphcomm",
        "test_mpiabi.*.testGetFortranInfo",
    ],
    "ompi": ["test_ulfm.*.testRevoke"],
    DEBIAN: [],
}
# Over half of the time. One moves no message, and the other starts Python hundreds of times. So
# without --full, only the first case runs them.
SLOW = ["test_datatype", "test_spawn"]
CASES = [case(name, rail) for name in NATIVE for rail in ["shm", "tcp:lo"]]
CASES += [case("mpich+prepost", "shm"), case("ompi+libfabric", "shm", full=True)]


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
    library = "libmpi.so.40" if stack.mpi == DEBIAN else prefix(stack.mpi) / "lib"
    command = mpiexec(stack, 2, sys.executable, args, bind=False)
    # Its threads and its spawned ranks come on top of the two that Open MPI has counted.
    return ["env", f"MPI4PY_LIBMPI={library}", "OMPI_MCA_mpi_yield_when_idle=1", *command]


@pytest.mark.parametrize(("stack", "rail"), CASES)
def test_the_suite_passes(stack, rail, main, tmp_path, pytestconfig):
    left_out = [f"-x{pattern}" for pattern in EXCEPTIONS[stack.mpi]]
    if not pytestconfig.getoption("full") and (stack, rail) != CASES[0].values:
        left_out += [f"-e{module}" for module in SLOW]
    command = suite(main, stack, *left_out)
    report = succeed(command, 900, PREPOST_RAILS=rail, PREPOST_STATS=tmp_path).stderr
    assert int(re.findall(r"Ran (\d+) tests", report)[-1]) > 1900
    assert used(tmp_path) == {port_of(stack), rail}
    assert sum(endpoint["messages_received"] > 10_000 for endpoint in counters(tmp_path)) == 2


@pytest.mark.conda
def test_mpich_has_the_flaw_behind_testdistgraphcomm_without_prepost():
    """Once this fails, MPICH has been mended and the exception can go."""
    assert succeed(job(STACKS["mpich-ofi-tcp"], 2, "probe_any")).stdout.split() == [
        "differs",
        "passed",
    ]
