"""`prepost mpi` as a command: its settings, signals, status and warning."""

import os
import signal
import socket
import subprocess
import time
from contextlib import suppress
from subprocess import DEVNULL

from jobs import ALL, PREPOST, UNUSED, counters, on, plain_job, port_of, run, succeed, used
from stacks import TESTED


@on(["ompi+prepost", "ompi4+prepost", "mpich+prepost", "ompi+libfabric"], ALL)
def test_the_printed_settings_serve_a_batch_script(stack, tmp_path):
    job = plain_job(stack, "windows")
    script = succeed([*stack.wrapper[:-1], "--print", "--", *job]).stdout + '"$@"'
    assert succeed(["sh", "-c", script, "sh", *job], PREPOST_STATS=tmp_path).stderr == ""
    assert used(tmp_path) == {port_of(stack), "shm"}


def test_a_job_under_an_unknown_launcher_works_and_leaves_nothing_behind(tmp_path):
    job = plain_job(TESTED["ompi4+prepost"], "collectives")
    assert UNUSED not in succeed([PREPOST, "mpi", "--", "nice", *job], HOME=tmp_path).stderr
    assert list(tmp_path.iterdir()) == []


@on(["ompi4+prepost", "ompi4+libfabric"])
def test_it_says_when_the_job_used_another_transport(stack, tmp_path):
    launcher, *rest = plain_job(stack, "collectives")
    elsewhere = [launcher, "--mca", "pml", "ob1", "--mca", "btl", "self,vader", *rest]
    (tmp_path / "earlier.json").write_text('{"messages_sent": 1, "messages_received": 1}')
    assert UNUSED in succeed([*stack.wrapper, *elsewhere], PREPOST_STATS=tmp_path).stderr


def test_the_jobs_status_becomes_ours():
    result = run([PREPOST, "mpi", "--", "sh", "-c", "exit 7"])
    assert (result.returncode, result.stderr) == (7, "")


def test_a_signal_is_passed_on_to_the_launcher():
    launcher = "trap 'exit 3' TERM; echo ready; for i in $(seq 600); do sleep 0.1; done"
    with subprocess.Popen([PREPOST, "mpi", "sh", "-c", launcher], stdout=subprocess.PIPE) as job:
        job.stdout.readline()
        job.send_signal(signal.SIGTERM)
        assert job.wait() == 3


def test_an_interrupted_script_is_not_said_to_have_done_without_prepost():
    script = "trap 'exit 0' INT; echo ready; for i in $(seq 600); do sleep 0.1; done"
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([PREPOST, "mpi", "sh", "-c", script], **pipes) as job:
        job.stdout.readline()
        job.send_signal(signal.SIGINT)
        assert (job.stderr.read(), job.wait()) == (b"", 0)


@on(["ompi4+prepost", "ompi4+libfabric"])
def test_a_job_that_crashes_leaves_counters_that_say_whose_they_are(stack, tmp_path):
    """The script hides the crash, which must not then pass for a job on another transport."""
    job = plain_job(stack, "hangs", "facing_synchronous_sends")
    command = [*stack.wrapper, "sh", "-c", 'timeout 60 "$@" 2>/dev/null; true', "sh", *job]
    variables = os.environ | {"PREPOST_STATS": str(tmp_path)}
    with subprocess.Popen(command, env=variables, stdin=DEVNULL, stderr=subprocess.PIPE) as script:
        ranks = []
        while len(ranks) < 2:
            assert script.poll() is None, "no counters while the job ran"
            time.sleep(0.05)
            with suppress(ValueError):
                ranks = [end for end in counters(tmp_path) if end["messages_received"] > 0]
        os.kill(ranks[0]["pid"], signal.SIGKILL)
        assert script.stderr.read() == b""
    host = socket.gethostname()
    left = [(end["rank"], end["host"], end["port"], end["closed"]) for end in counters(tmp_path)]
    assert sorted(left) == [(rank, host, port_of(stack), False) for rank in (0, 1)]


@on(["ompi4+prepost"])
def test_ranks_that_outlive_their_launcher_leave_no_directory(stack, tmp_path):
    script = '"$@" & until [ $(ls "$PREPOST_STATS" | wc -l) = 4 ]; do sleep 0.05; done'
    # The job goes on once `prepost mpi` has ended.
    script += '; (tail --pid=$PPID -f /dev/null; touch "$HOME/go") &'
    job = plain_job(stack, "slow", "later_tag_first", tmp_path / "go", ranks=4)
    result = succeed([*stack.wrapper, "sh", "-c", script, "sh", *job], HOME=tmp_path)
    assert (result.stdout, result.stderr) == ("passed\n", "")
    assert list(tmp_path.glob(".prepost-job-*")) == []


def test_mistakes_are_named_before_the_job_starts():
    assert "cannot run no-such-mpiexec" in run([PREPOST, "mpi", "no-such-mpiexec"]).stderr
    result = run([PREPOST, "mpi", "echo", "started"], PREPOST_BUDGET="plenty")
    assert (result.returncode, result.stdout) == (1, "")
    assert "PREPOST_BUDGET" in result.stderr
