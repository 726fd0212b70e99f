"""`prepost why` on unmodified MPI jobs that hang, and on correct ones that only look so."""

import json
import re
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from functools import cache

import pytest
from hangs import HANGS, command, program, running, settled, why
from jobs import (
    ALL,
    FALLBACK,
    MPICHS,
    NATIVE,
    PREPOST,
    PROGRAMS,
    counters,
    on,
    port_of,
    run,
    succeed,
)
from stacks import TESTED

SLOW = re.findall(r"^    CASE\((\w+)\);", (PROGRAMS / "slow.c").read_text(), re.MULTILINE)
QUIET = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}


@cache
def reports(stack_name):
    """What is said of each hang. The jobs only wait, so several run at once."""
    stack = TESTED[stack_name]

    def report(hang):
        with running(command(stack, hang), **QUIET) as launcher:
            return settled(launcher)

    program(stack)
    with ThreadPoolExecutor(6) as pool:
        return {hang: pool.submit(report, hang) for hang in HANGS}


def report_of(stack, hang):
    return reports(next(name for name in TESTED if TESTED[name] is stack))[hang].result()


@pytest.mark.parametrize("hang", HANGS)
@on(NATIVE)
def test_each_hang_gets_its_culprit_and_its_cause(stack, hang):
    report, (kind, ranks, words) = report_of(stack, hang), HANGS[hang]
    assert report["deadlock"] == "certain"
    [cause] = report["causes"]
    assert (cause["kind"], cause["ranks"]) == (kind, ranks)
    assert re.search(words, cause["text"]), cause["text"]
    assert any(re.search(rf"called from {hang} \(hangs.c:\d+\)", it) for it in report["evidence"])


# What is as true, when the MPI makes a fence of a barrier or hides which communicator is meant.
ALSO_RIGHT = {
    "missing_fence": ("collective_skipped", [2]),
    "barriers_in_opposite_orders": ("collective_arguments", [0, 1, 2, 3]),
}
# These must be explained through libfabric too.
PLAIN = ["wrong_communicator", "wrong_source", "ring_of_long_sends", "skipped_allreduce"]


@pytest.mark.parametrize("hang", HANGS)
@on(["mpich+prepost"], MPICHS + FALLBACK)
def test_through_libfabric_no_hang_gets_a_wrong_cause(stack, hang):
    # A send to a rank that has finalized ends the job.
    report = report_of(stack, hang) or {"deadlock": "none", "causes": []}
    said = [(cause["kind"], cause["ranks"]) for cause in report["causes"]]
    assert report["deadlock"] != "certain"
    assert said in ([], [HANGS[hang][:2]], [ALSO_RIGHT.get(hang)]), report["causes"]
    assert said or hang not in PLAIN


@on(["ompi+prepost", "mpich+prepost"], ALL)
def test_a_correct_job_is_never_accused(stack, tmp_path):
    def watch(name):
        release = tmp_path / name
        words = command(stack, name, release, name="slow", options=["--on-deadlock", "abort"])
        with running(words, stdout=subprocess.PIPE, stderr=subprocess.STDOUT) as launcher:
            seen = []
            while launcher.poll() is None:
                seen += filter(None, [why(launcher.pid)])
                if sum(any("MPI_" in line for line in it["evidence"]) for it in seen) >= 8:
                    release.touch()
                time.sleep(0.3)
            output = launcher.stdout.read()
        assert (launcher.returncode, output.split()) == (0, ["passed"]), name
        assert release.exists(), name
        for report in seen:
            if "thread" in name and re.match("Unless .*thread", report["verdict"]):
                continue
            assert report["deadlock"] == "none", (name, report["evidence"])
            assert {cause["kind"] for cause in report["causes"]} <= {"not_polling"}, name

    assert len(SLOW) >= 10
    program(stack, "slow")
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(watch, SLOW))


@on(["ompi+prepost", "mpich+prepost"], ALL)
def test_a_rank_that_is_not_polling_is_named(stack, tmp_path):
    words = command(stack, "root_waits_for_input", tmp_path / "never", name="slow")
    with running(words, **QUIET) as launcher:
        wanted, said = r"rank 0 has not polled for .* Meanwhile ranks 1-3 wait", ""
        while not re.search(wanted, said):
            assert launcher.poll() is None, said
            said = run([PREPOST, "why", launcher.pid]).stdout


@on(NATIVE)
def test_a_deadlock_is_reported_once_and_the_job_is_left(stack, tmp_path):
    log = tmp_path / "log"
    with log.open("w") as file, running(command(stack, "wrong_tag"), stderr=file) as launcher:
        while "rank 1 is in MPI_Recv" not in log.read_text():
            assert launcher.poll() is None
            time.sleep(0.1)
        # Each of these takes two more of the ranks' reports.
        assert [settled(launcher)["deadlock"] for _ in range(3)] == ["certain"] * 3
        said = log.read_text()
    assert said.startswith("prepost: Deadlock: rank 1 of 4 cannot go on.\nCause: The tags differ")
    assert said.count("Deadlock") == 1


@on(NATIVE)
def test_a_deadlock_ends_the_job_on_request_and_many_ranks_share_a_line(stack):
    options = ["--on-deadlock", "Abort"]
    result = run(command(stack, "skipped_allreduce", ranks=32, options=options), 300)
    verdict = result.stderr.split("\n\n")
    assert verdict[0].startswith("prepost: Deadlock: ranks 0-31 of 32 cannot go on.")
    assert verdict[1].startswith("ranks 0-2, 4-31 are in MPI_Allreduce")
    assert result.returncode == 124


@on(["ompi4+prepost"])
def test_a_thousand_ranks_fit_on_a_screen(stack, tmp_path):
    """Their files are made from that of one real rank in a ring."""
    real, made = tmp_path / "real", tmp_path / "made"
    words = ["env", f"PREPOST_STATS={real}", *command(stack, "ring_of_receives")]
    with running(words, **QUIET) as launcher:
        settled(launcher, "--job", real)
        first, second = sorted(counters(real), key=lambda it: it["rank"])[:2]
    made.mkdir()
    with ThreadPoolExecutor() as pool:
        answer = None
        while not (answer and answer.done()):
            second["stalled"]["stall"]["polls"] += 1
            second |= {"written_ms": int(time.time() * 1000), "pause_ms": 60000, "ranks": 1000}
            for rank in range(1000):
                text = json.dumps(second | {"rank": rank, "pid": rank})
                text = text.replace(second["identity"], f"id{rank}")
                text = text.replace(first["identity"], f"id{(rank - 1) % 1000}")
                (made / "next").write_text(text)
                (made / "next").rename(made / f"prepost-{rank}.json")
            answer = answer or pool.submit(succeed, [PREPOST, "why", "--job", made])
    lines = answer.result().stdout.splitlines()
    assert "ranks 0-999 of 1000 cannot go on" in lines[0]
    assert lines[3].startswith("ranks 0-999 are in MPI_Recv, called from ring_of_receives")
    assert lines[4:] == [
        "  each waits for a message from the rank 1 before it with tag 5 on MPI_COMM_WORLD"
    ]


@on(["ompi+prepost"], NATIVE)
def test_with_threads_a_deadlock_is_not_certain(stack):
    with running(command(stack, "wrong_tag", "threads"), **QUIET) as launcher:
        assert settled(launcher)["deadlock"] == "conditional"


@on(["ompi+prepost", "mpich+prepost", "ompi4+libfabric"], ALL)
def test_the_ranks_of_a_deadlock_still_answer_for_their_registers(stack):
    with running(command(stack, "ring_of_receives"), **QUIET) as launcher:
        ranks = settled(launcher)["processes"]
        assert sorted(rank["rank"] for rank in ranks) == [0, 1, 2, 3]
        read = [PREPOST, "reg", "read", "posted_receives", "--json", "--timeout", "1m"]
        answers = succeed([*read, *(rank["pid"] for rank in ranks)], PREPOST_RAILS="shm").stdout
        assert [json.loads(line)["value"] > 0 for line in answers.splitlines()] == [True] * 4
        if port_of(stack) == "open-mpi":
            view = succeed([PREPOST, "top", "--json", "--interval", "50ms", launcher.pid]).stdout
            assert sorted(row["rank"] for row in json.loads(view)["endpoints"]) == [0, 1, 2, 3]


@pytest.mark.conda
@pytest.mark.parametrize("hang", ["sender_leaves_early", "probe_for_wrong_tag"])
def test_a_rank_that_waits_for_one_that_has_finalized_says_so(hang):
    words = ["env", "PREPOST_TIMEOUT=1s", *command(TESTED["mpich+prepost"], hang)]
    with running(words, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE) as launcher:
        line = launcher.stderr.readline()
    assert re.match(r"prepost: rank \d .* still waits for .*: it closed its endpoint", line)
