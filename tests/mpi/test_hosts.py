"""The ranks of a host find each other and share windows, as on the stock MPI."""

from pathlib import Path

import pytest
from jobs import ALL, PREPOST, PROGRAMS, job, on, plain_job, port_of, succeed, used
from stacks import STACKS, TESTED, build, mpiexec, prefix

MPICH = TESTED["mpich+prepost"]
SHARED = PROGRAMS / "shared.c"


def passes(command, **variables):
    result = succeed(command, 60, **variables)
    assert "passed" in result.stdout.split()
    return result


@on(ALL)
def test_while_prepost_carries_their_messages(stack, tmp_path):
    assert passes(job(stack, 4, "shared"), PREPOST_STATS=tmp_path).stderr == ""
    assert used(tmp_path) == {port_of(stack), "shm"}


@pytest.mark.conda
@pytest.mark.parametrize("name", ["mpich", "mvapich"])
def test_the_stock_mpi_meets_the_same_expectations(name):
    passes(job(STACKS[name], 4, "shared"))


@pytest.mark.conda
def test_two_hosts_stay_apart_and_no_segment_is_left():
    before = set(Path("/dev/shm").glob("prepost-*"))
    errors = passes(["unshare", "--map-root-user", *job(MPICH, 4, "shared", "elsewhere")]).stderr
    assert errors.count(f"prepost: cannot map a shared window of {2 << 60} bytes") == 2
    assert set(Path("/dev/shm").glob("prepost-*")) <= before


@pytest.mark.conda
def test_on_mpichs_standard_binary_interface():
    root = prefix("mpich")
    options = ["-DMPI_ABI", f"-I{root}/include", f"-L{root}/lib", f"-Wl,-rpath,{root}/lib"]
    passes(mpiexec(MPICH, 2, str(build(SHARED, options=[*options, "-lmpi_abi"])), []))


@pytest.mark.conda
def test_where_the_mpi_is_loaded_late_and_privately():
    script = "from mpi4py.MPI import *; print(COMM_WORLD.Split_type(COMM_TYPE_SHARED).size, end='')"
    command = mpiexec(MPICH, 2, str(prefix("mpich") / "bin/python"), ["-c", script])
    assert succeed(command).stdout == "22"


@pytest.mark.conda
def test_a_profiling_library_still_sees_the_calls_and_a_sanitizer_still_starts():
    tool = build(PROGRAMS / "profiler.c", "mpich", ["-shared", "-fPIC"])
    program = build(SHARED, "mpich", [str(tool), "-fsanitize=address", "-Wl,--disable-new-dtags"])
    output = passes(mpiexec(MPICH, 2, str(program), []), ASAN_OPTIONS="detect_leaks=0").stdout
    assert output.count("profiled") == 8


def test_open_mpi_is_left_alone_by_the_library_that_is_preloaded_for_mpich():
    show = ["sh", "-c", 'echo "$LD_PRELOAD"; exec "$@"', "sh"]
    command = [PREPOST, "mpi", *show, *plain_job(TESTED["ompi4+prepost"], "shared")]
    assert passes(command, LD_PRELOAD="libm.so.6").stdout.startswith("libm.so.6:/")


@pytest.mark.conda
def test_mpich_keeps_a_hosts_traffic_if_the_user_says_so(tmp_path):
    passes(job(MPICH, 2, "shared"), MPIR_CVAR_NOLOCAL=0, PREPOST_STATS=tmp_path)
    assert "shm" not in used(tmp_path)
