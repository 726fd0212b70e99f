"""The programs of `programs/hangs.c`, what is wrong with each, and how to run one until it hangs."""

import json
import subprocess
import time
from contextlib import contextmanager

from jobs import PREPOST, PROGRAMS, run
from stacks import build, mpiexec

ALL = [0, 1, 2, 3]
# The kind of cause, the ranks to look at, and some of the words.
HANGS = {
    "wrong_tag": ("tag_mismatch", [0, 1], "with tag 8 on MPI_COMM_WORLD, and holds .* with tag 7"),
    "wrong_tag_of_a_long_message": ("tag_mismatch", [2, 3], "4194304 bytes from rank 2 with tag 7"),
    "probe_for_wrong_tag": ("tag_mismatch", [0, 1], "rank 1 waits in MPI_Probe .* 8 .* holds .* 7"),
    "matched_probe_for_wrong_tag": ("tag_mismatch", [1, 3], "MPI_Mprobe for a message from anyone"),
    "wrong_communicator": ("communicator_mismatch", [0, 1], 'WORLD, and holds .* "half"'),
    "any_tag_on_wrong_communicator": ("communicator_mismatch", [0, 2], 'any tag on .* "copy"'),
    "wrong_source": ("source_mismatch", [1, 2], "from rank 0 .* holds one like it from rank 2"),
    "wrong_destination": ("destination_mismatch", [0, 1], "rank 0 has sent one like it to rank 2"),
    "facing_synchronous_sends": ("facing_sends", [0, 1], "MPI_Ssend for rank 1 to receive"),
    "ring_of_long_sends": ("facing_sends", ALL, "rank 3 waits in MPI_Send for rank 0"),
    "facing_floods": ("budget_spent", [0, 1], "PREPOST_BUDGET"),
    "ring_of_receives": ("cycle", ALL, "rank 0 waits in MPI_Recv for a message from rank 3"),
    "receive_from_itself": ("cycle", [2], "rank 2 waits in MPI_Recv for a message from rank 2"),
    "wildcard_too_many": ("no_sender", [0], "from anyone with tag 5"),
    "wildcard_takes_anothers_message": ("left_early", [1], "rank 1 is in MPI_Finalize"),
    "waitall_with_one_wrong_tag": ("tag_mismatch", [1, 2], "MPI_Waitall .* tag 2 .* tag 3"),
    "waitall_before_the_sends": ("cycle", [2, 3], "rank 2 waits in MPI_Waitall"),
    "wait_beside_an_idle_receive": ("cycle", [0, 1], "MPI_Wait for a message from rank 1 with"),
    "waitany_once_too_often": ("left_early", [2], "rank 0 waits in MPI_Waitany"),
    "sender_leaves_early": ("left_early", [3], "rank 3 is in MPI_Finalize"),
    "receiver_leaves_early": ("left_early", [3], "MPI_Ssend for rank 3 to receive"),
    "skipped_allreduce": (
        "collective_skipped",
        [3],
        r"rank 3 has not entered the MPI_Allreduce .* ranks 0-2 .* skipped_allreduce \(hangs.c:\d+",
    ),
    "barrier_left_for_finalize": ("collective_skipped", [1], "MPI_Barrier .* in MPI_Finalize"),
    "skipped_on_a_split_communicator": ("collective_skipped", [3], '"column" that rank 1 is in'),
    "root_skips_bcast": ("collective_skipped", [2], "MPI_Bcast"),
    "skipped_gather": ("collective_skipped", [1], "MPI_Gather"),
    "skipped_comm_dup": ("collective_skipped", [2], "MPI_Comm_dup"),
    "skipped_ibarrier": ("collective_skipped", [3], "nonblocking collective"),
    "barrier_against_allreduce": (
        "collective_mismatch",
        [0],
        "ranks 1-3 are in MPI_Allreduce on MPI_COMM_WORLD; rank 0 is in MPI_Barrier",
    ),
    "barriers_in_opposite_orders": ("collective_mismatch", [3], '"first"; rank 3 .* "second"'),
    "bcast_from_different_roots": ("collective_arguments", ALL, "roots or counts of MPI_Bcast"),
    "reduce_to_different_roots": ("collective_arguments", ALL, "roots or counts of MPI_Reduce"),
    "locks_in_opposite_orders": ("lock", [0, 1], 'lock of rank 1 in window "table", which rank 1'),
    "lock_never_unlocked": ("lock", [2], "which rank 2 holds. Rank 2 is in MPI_Barrier"),
    "missing_fence": ("epoch", [2], 'rank 2 has not entered the MPI_Win_fence on window "table"'),
    "missing_post": ("epoch", [1], "rank 1 to call MPI_Win_post"),
    "missing_complete": ("epoch", [0], "rank 0 to call MPI_Win_complete"),
}
# Without the overdraft, a flood hangs at once.
SETTINGS = ["PREPOST_RAILS=shm", "PREPOST_OVERDRAFT=off", "PREPOST_BUDGET=1MiB"]


def program(stack, name="hangs"):
    return build(PROGRAMS / f"{name}.c", stack.mpi, ["-g", "-fno-optimize-sibling-calls"])


def command(stack, *args, name="hangs", ranks=4, options=()):
    """With more `options` for `prepost mpi`."""
    words = mpiexec(stack, ranks, str(program(stack, name)), list(map(str, args)))
    at = words.index("--")
    return ["env", *SETTINGS, *words[:at], *map(str, options), *words[at:]]


@contextmanager
def running(words, **streams):
    limited = ["timeout", "-k", "5", "200", *map(str, words)]
    with subprocess.Popen(limited, stdin=subprocess.DEVNULL, text=True, **streams) as launcher:
        try:
            yield launcher
        finally:
            launcher.terminate()


def why(*args):
    """The report of one job, or `None` if it has not begun."""
    result = run([PREPOST, "why", "--json", *args])
    report = json.loads(result.stdout) if result.returncode == 0 else {"jobs": []}
    return report | report["jobs"][0] if report["jobs"] else None


def settled(launcher, *args):
    """The first report in which every rank has come to rest, in a deadlock or else for 2 seconds.
    It is `None` if the job ends instead."""
    deadline = time.monotonic() + 100
    while launcher.poll() is None:
        report = why(*args or [launcher.pid])
        places = [line for line in report["evidence"] if line[0] != " "] if report else [""]
        if all(" in MPI_" in line or "finished" in line for line in places):
            quiet = [it["quiet_ms"] for rank in report["processes"] for it in rank["endpoints"]]
            if report["deadlock"] != "none" or min(quiet, default=0) > 2000:
                return report
        assert time.monotonic() < deadline, report
        time.sleep(0.5)
    return None
