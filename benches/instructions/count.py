"""Counts the instructions for one 8-byte message with callgrind, and compares with the baseline.

It fails if a count has risen by more than 3%.
"""

import argparse
import os
import re
import shutil
import subprocess
import sys
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

HERE = Path(__file__).resolve().parent
ROOT = HERE.parent.parent
TARGET = Path(os.environ.get("CARGO_TARGET_DIR", ROOT / "target"))
BASELINE = HERE / "baseline.txt"
TOLERANCE = 0.03
PORTS = ["open-mpi", "libfabric"]
RAILS = {"ring": "shm", "tcp": "tcp:lo"}
CALLGRIND = [
    *("valgrind", "--quiet", "--tool=callgrind", "--collect-atstart=no", "--fair-sched=yes"),
    *("--toggle-collect=counted", "--dump-after=sample_ends", "--compress-strings=no"),
]
# The engine's housekeeping runs by the clock, not for each message.
TICK = re.compile(r"^cfn=prepost::\S*Engine\S*::tick\ncalls=.*\n\S+ (\d+)$", re.MULTILINE)


class Sample(NamedTuple):
    instructions: float
    profile: Path


Samples = Iterator[tuple[str, Sample]]


def run(*command: str | Path, seconds: int = 1800, **variables: str) -> list[str]:
    """The lines that `command` prints, with no setting of prepost's but `variables`."""
    clean = {name: value for name, value in os.environ.items() if not name.startswith("PREPOST_")}
    limited = ["timeout", "--foreground", "--kill-after=10", str(seconds), *command]
    done = subprocess.run(
        limited, cwd=ROOT, env=clean | variables, stdout=subprocess.PIPE, text=True, check=False
    )
    if done.returncode:
        sys.exit(f"Failed with status {done.returncode}: {' '.join(map(str, command))}")
    return done.stdout.splitlines()


def read(lines: list[str], prefix: Path) -> Samples:
    """Pairs the samples that one process has named with callgrind's numbered files."""
    for number, line in enumerate(lines, 1):
        name, messages = line.split()
        profile = Path(f"{prefix}.{number}")
        text = profile.read_text()
        total = int(text.rpartition("totals:")[2]) - sum(map(int, TICK.findall(text)))
        if total <= 0:
            sys.exit(f"Callgrind counted nothing for {name}.")
        yield name, Sample(total / int(messages), profile)


def native(work: Path, parts: list[str]) -> Samples:
    # The same versions of the dependencies as the product has.
    shutil.copy(ROOT / "Cargo.lock", HERE)
    run("cargo", "build", "--release", "--manifest-path", HERE / "Cargo.toml")
    program, prefix = TARGET / "release/prepost-instructions", work / "native"
    lines = run(*CALLGRIND, f"--callgrind-out-file={prefix}", program, *parts, seconds=600)
    yield from read(lines, prefix)


def c(work: Path) -> Samples:
    run("cargo", "build", "--release", "--workspace")
    program, library = work / "c", work / "libprepost.so.0"
    library.symlink_to(TARGET / "release/libprepost_c.so")
    options = ["-O2", "-Wall", "-Werror", f"-I{ROOT}/ports/c/include", f"-Wl,-rpath,{work}"]
    run("cc", *options, HERE / "c.c", library, "-o", program)
    for way, rail in RAILS.items():
        prefix = work / f"c-{way}"
        command = [*CALLGRIND, f"--callgrind-out-file={prefix}", str(program), way]
        yield from read(run(*command, seconds=600, PREPOST_RAILS=rail, PREPOST_IDLE="1h"), prefix)


def mpi(work: Path, ways: list[tuple[str, str]]) -> Samples:
    run("cargo", "build", "--release", "--workspace")
    program, pipes = work / "mpi", [work / "to-0", work / "to-1"]
    run("mpicc.openmpi", "-O2", "-Wall", "-Werror", HERE / "mpi.c", "-o", program)
    for pipe in pipes:
        os.mkfifo(pipe)
    for port, rail in ways:
        way, prefix = f"{port}/{rail}", work / f"{port}-{rail}"
        lines = run(
            TARGET / "release/prepost",
            *("mpi", "--port", port, "--", "mpiexec.openmpi", "-n", "2"),
            *("--allow-run-as-root", "--oversubscribe", "--mca", "mpi_yield_when_idle", "0"),
            *CALLGRIND,
            "--instr-atstart=no",
            f"--callgrind-out-file={prefix}-%q{{OMPI_COMM_WORLD_RANK}}",
            program,
            way,
            *pipes,
            seconds=600,
            PREPOST_RAILS=RAILS[rail],
            PREPOST_IDLE="1h",
            HWLOC_COMPONENTS="-x86",
        )
        for rank, side in enumerate(["/sender ", "/receiver "]):
            yield from read([line for line in lines if side in line], Path(f"{prefix}-{rank}"))


def measure(work: Path, args: argparse.Namespace, known: list[str]) -> dict[str, Sample]:
    """Each selected case's sample at the first quartile: noise only ever adds instructions."""

    def is_selected(name: str) -> bool:
        return not args.cases or any(part in name for part in args.cases)

    def is_needed(prefix: str) -> bool:
        return not args.cases or any(it.startswith(prefix) and is_selected(it) for it in known)

    ways = [(port, rail) for port in PORTS for rail in RAILS if is_needed(f"{port}/{rail}/")]
    samples = [*native(work, args.cases)] if is_needed("native/") else []
    if is_needed("c/") and not args.native:
        samples += c(work)
    if ways and not args.native:
        samples += mpi(work, ways)
    cases = defaultdict(list)
    for name, sample in samples:
        if is_selected(name):
            cases[name].append(sample)
    return {name: sorted(found)[len(found) // 4] for name, found in cases.items()}


def report(counts: dict[str, float], baseline: dict[str, float]) -> list[str]:
    """Prints the table, and returns the cases that have risen or have no baseline."""
    risen = []
    print(f"{'case':40}{'baseline':>10}{'now':>10}{'change':>10}")
    for name, count in counts.items():
        if name not in baseline:
            print(f"{name:40}{'none':>10}{count:10.1f}")
            risen.append(name)
            continue
        change = count / baseline[name] - 1
        remark = "  ROSE" if change > TOLERANCE else ""
        print(f"{name:40}{baseline[name]:10.1f}{count:10.1f}{change:+10.1%}{remark}")
        if remark:
            risen.append(name)
    return risen


def main() -> None:
    parser = argparse.ArgumentParser(
        prog="scripts/instructions",
        description=__doc__,
        epilog="Example: scripts/instructions --native --keep /tmp/profiles ring/blocking",
    )
    parser.add_argument("cases", nargs="*", metavar="CASE", help="part of a name (default: all)")
    parser.add_argument("--native", action="store_true", help="only the Rust API")
    parser.add_argument("--write", action="store_true", help="make these counts the baseline")
    parser.add_argument(
        "--keep", type=Path, metavar="DIR", help="leave a file there for callgrind_annotate"
    )
    args = parser.parse_args()

    recorded, *rows = BASELINE.read_text().splitlines()
    baseline = {name: float(count) for name, count in map(str.split, filter(str.strip, rows))}
    with tempfile.TemporaryDirectory() as work:
        chosen = measure(Path(work), args, list(baseline))
        if not chosen:
            parser.error(f"no case is selected; they are listed in {BASELINE.relative_to(ROOT)}")
        for name, sample in chosen.items() if args.keep else []:
            args.keep.mkdir(parents=True, exist_ok=True)
            # callgrind_annotate misreads a call that began before the sample did.
            text = sample.profile.read_text().replace("\ncalls=0 ", "\ncalls=1 ")
            (args.keep / name.replace("/", ".")).write_text(text)

    counts = {name: sample.instructions for name, sample in chosen.items()}
    risen = report(counts, baseline)
    compiler = f"# {run('rustc', '--version')[0]} on {os.uname().machine}"
    if args.write:
        kept = baseline if args.cases or args.native else {}
        rows = [f"{name:40}{count:8.1f}" for name, count in (kept | counts).items()]
        BASELINE.write_text("\n".join([compiler, *rows, ""]))
    elif risen:
        other = f" The baseline is from {recorded[2:]}." if recorded != compiler else ""
        sys.exit(f"{len(risen)} of the counts rose by over {TOLERANCE:.0%}, or are new.{other}")


if __name__ == "__main__":
    main()
