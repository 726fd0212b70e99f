"""`prepost mpi`, and the script that installs the provider for it."""

import shutil
import signal
import subprocess

import pytest
from jobs import HERE, STACKS, counters, rails_used, run, succeed
from stacks import RELEASE, TESTED, Stack, mpiexec

PREPOST = RELEASE / "prepost"
UNUSED = "ran without using prepost"


def plain_job(stack, name="windows"):
    """The command as a user would type it: with none of the stack's settings."""
    return mpiexec(Stack(stack.mpi), 2, str(HERE / "mpi" / f"{name}.c"), [])[1:]


@pytest.mark.parametrize("stack", STACKS)
def test_it_puts_each_mpi_on_prepost(stack, tmp_path):
    result = succeed([PREPOST, "mpi", "--", *plain_job(stack)], PREPOST_STATS=tmp_path)
    assert result.stderr == ""
    assert rails_used(counters(tmp_path)) == {"shm"}


@pytest.mark.parametrize("stack", STACKS)
def test_shared_windows_can_still_be_allocated(stack):
    assert "passed" in succeed([PREPOST, "mpi", "--", *plain_job(stack, "shared")]).stdout.split()


@pytest.mark.parametrize("stack", STACKS)
def test_the_printed_settings_serve_a_batch_script(stack, tmp_path):
    job = plain_job(stack, "collectives")
    script = succeed([PREPOST, "mpi", "--print", "--", *job]).stdout + '"$@"'
    succeed(["sh", "-c", script, "sh", *job], PREPOST_STATS=tmp_path)
    assert rails_used(counters(tmp_path)) == {"shm"}


def test_a_job_under_an_unknown_launcher_works_and_leaves_nothing_behind(tmp_path):
    job = plain_job(TESTED["ompi4+prepost"], "collectives")
    assert UNUSED not in succeed([PREPOST, "mpi", "--", "nice", *job], HOME=tmp_path).stderr
    assert list(tmp_path.iterdir()) == []


def test_it_says_when_the_job_used_another_transport(tmp_path):
    launcher, *rest = plain_job(TESTED["ompi4+prepost"], "collectives")
    elsewhere = [launcher, "--mca", "pml", "ob1", "--mca", "btl", "self,vader", *rest]
    (tmp_path / "earlier.json").write_text('{"messages_sent": 1, "messages_received": 1}')
    assert UNUSED in succeed([PREPOST, "mpi", "--", *elsewhere], PREPOST_STATS=tmp_path).stderr


def test_the_jobs_status_becomes_ours():
    result = run([PREPOST, "mpi", "--", "sh", "-c", "exit 7"])
    assert (result.returncode, result.stderr) == (7, "")


def test_a_signal_is_passed_on_to_the_launcher():
    launcher = "trap 'exit 3' TERM; echo ready; for i in $(seq 600); do sleep 0.1; done"
    with subprocess.Popen([PREPOST, "mpi", "sh", "-c", launcher], stdout=subprocess.PIPE) as job:
        job.stdout.readline()
        job.send_signal(signal.SIGTERM)
        assert job.wait() == 3


def test_mistakes_are_named_before_the_job_starts():
    assert "cannot run no-such-mpiexec" in run([PREPOST, "mpi", "no-such-mpiexec"]).stderr
    result = run([PREPOST, "mpi", "echo", "started"], PREPOST_BUDGET="plenty")
    assert (result.returncode, result.stdout) == (1, "")
    assert "PREPOST_BUDGET" in result.stderr


def test_the_installed_provider_is_found(tmp_path):
    home = tmp_path / "it's a $prefix"
    (home / "bin").mkdir(parents=True)
    command = [shutil.copy(PREPOST, home / "bin"), "mpi", "--print"]
    assert "scripts/install-provider" in run(command).stderr
    succeed([HERE.parent.parent / "scripts/install-provider", home], 900)
    succeed(["sh", "-c", succeed(command).stdout + "fi_info | grep prepost"])
