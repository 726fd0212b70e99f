"""How `prepost mpi` finds the ports and chooses among them, and the script that installs them."""

import shlex
import shutil

import pytest
from jobs import NATIVE, PREPOST, PROGRAMS, job, on, plain_job, port_of, run, succeed, used
from stacks import BUILT, TESTED, Stack, build, mpiexec

FOUR = TESTED["ompi4+prepost"]
SLOWER = "prepost: using libfabric, which is slower. "
PATH = "OMPI_MCA_opal_mca_base_component_path"


@pytest.fixture
def other_release():
    return build(PROGRAMS / "other_release.c", options=["-shared", "-fPIC"])


def copy_of_the_command(directory, *libraries):
    directory.mkdir()
    for library in libraries:
        (directory / f"libprepost_{library}.so").symlink_to(BUILT / f"libprepost_{library}.so")
    return shutil.copy(PREPOST, directory)


def fallback_line(command, directory, **variables):
    """Runs a job that must finish on libfabric, with one line about that."""
    result = succeed(command, PREPOST_STATS=directory / "stats", **variables)
    assert "passed" in result.stdout.split()
    assert used(directory / "stats") == {"libfabric", "shm"}
    assert result.stderr.startswith(SLOWER) and result.stderr.count("\n") == 1, result.stderr
    return result.stderr


@on(NATIVE)
def test_an_mpi_that_the_components_decline_finishes_on_libfabric(stack, other_release, tmp_path):
    line = fallback_line(job(stack, 2, "windows"), tmp_path, LD_PRELOAD=other_release)
    assert "not 5.9.0" in line


@pytest.mark.conda
def test_the_launchers_options_count_in_that_choice():
    launcher, *rest = plain_job(TESTED["ompi+prepost"], "messages")
    result = succeed([PREPOST, "mpi", "--print", launcher, "--with-ft", "ulfm", *rest])
    assert result.stderr.startswith(SLOWER) and "fault tolerance" in result.stderr
    assert "export OMPI_MCA_pml=cm\n" in result.stdout


def test_without_the_components_a_job_finishes_on_libfabric(tmp_path):
    command = [copy_of_the_command(tmp_path / "bin", "fi"), "mpi", *plain_job(FOUR, "windows")]
    assert "libprepost_ompi.so is not in" in fallback_line(command, tmp_path)


def test_without_any_port_nothing_is_started(tmp_path):
    result = run([copy_of_the_command(tmp_path / "bin"), "mpi", *plain_job(FOUR, "windows")])
    assert (result.returncode, result.stdout, result.stderr.count("\n")) == (1, "", 1)
    assert "scripts/install" in result.stderr


def test_a_port_that_was_asked_for_and_declines_is_an_error(other_release):
    command = [PREPOST, "mpi", "--port", "open-mpi", *plain_job(FOUR, "messages")]
    result = run(command, LD_PRELOAD=other_release)
    assert (result.returncode, result.stdout, result.stderr.count("\n")) == (1, "", 1)
    assert "not 5.9.0" in result.stderr


@pytest.mark.conda
def test_so_is_the_port_of_another_mpi():
    mpich = plain_job(TESTED["mpich+prepost"], "messages")
    result = run([PREPOST, "mpi", "--port", "open-mpi", *mpich])
    assert (result.returncode, result.stdout) == (1, "")
    assert "needs Open MPI" in result.stderr


def test_ranks_whose_mpi_is_not_the_one_that_was_asked_stop_before_they_run(other_release):
    launcher, *rest = plain_job(FOUR, "messages")
    result = run([PREPOST, "mpi", launcher, "-x", f"LD_PRELOAD={other_release}", *rest], 60)
    assert result.returncode not in (0, 124) and result.stdout == ""
    assert "not 5.9.0" in result.stderr


@on(["ompi+prepost", "mpich+prepost"])
def test_a_wrapper_before_the_launcher_changes_nothing(stack, tmp_path):
    command = [PREPOST, "mpi", "nice", *plain_job(stack, "shared")]
    assert succeed(command, PREPOST_STATS=tmp_path).stderr == ""
    assert used(tmp_path) == {port_of(stack), "shm"}


@pytest.mark.conda
def test_a_script_may_start_another_open_mpi_than_the_one_on_the_path(tmp_path):
    script = shlex.join(plain_job(TESTED["ompi+prepost"], "windows"))
    assert succeed([PREPOST, "mpi", "sh", "-c", script], PREPOST_STATS=tmp_path).stderr == ""
    assert used(tmp_path) == {"open-mpi", "shm"}


def seen_by_a_rank(stack, name, options=(), command=PREPOST, **variables):
    launcher, *rest = mpiexec(Stack(stack.mpi), 1, "printenv", [name])[1:]
    return succeed([command, "mpi", launcher, *options, *rest], **variables).stdout.strip()


@pytest.mark.parametrize("way", ["variable", "file", "option", "long option"])
@on(["ompi4+prepost"], NATIVE)
def test_the_users_component_path_is_kept(stack, way, tmp_path):
    mine = f"SYSTEM_DEFAULT:{tmp_path}"
    options, variables = [], {"HOME": tmp_path}
    if way == "variable":
        variables[PATH] = mine
    elif way == "file":
        (tmp_path / ".openmpi").mkdir()
        (tmp_path / ".openmpi/mca-params.conf").write_text(f"mca_base_component_path = {mine}\n")
    else:
        options = ["--mca", "opal_" * (way == "long option") + "mca_base_component_path", mine]
    assert seen_by_a_rank(stack, PATH, options, **variables) == f"{BUILT}/open-mpi:{mine}"


@pytest.mark.parametrize(("name", "value"), [("coll", "^tuned"), ("osc", "sm"), ("btl", "^tcp")])
def test_so_are_the_users_other_choices(name, value):
    name = f"OMPI_MCA_{name}"
    assert seen_by_a_rank(FOUR, name, **{name: value}) == value


@pytest.mark.parametrize("flaw", ["open to all", "a link itself", "links elsewhere"])
def test_a_directory_of_components_that_others_may_have_changed_is_not_used(flaw, tmp_path):
    command = copy_of_the_command(tmp_path / "bin", "ompi")
    beside = tmp_path / "bin/open-mpi"
    if flaw == "a link itself":
        (tmp_path / "bin/theirs").mkdir(0o755)
        beside.symlink_to("theirs")
    else:
        beside.mkdir()
        beside.chmod(0o777 if flaw == "open to all" else 0o755)
    if flaw == "links elsewhere":
        (beside / "mca_pml_prepost.so").symlink_to(BUILT / "libprepost_ompi.so")
    path = seen_by_a_rank(FOUR, PATH, command=command, HOME=tmp_path)
    assert path.startswith(f"{tmp_path}/.cache/prepost/") and str(beside) not in path
