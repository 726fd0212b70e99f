"""The C interface and the rest of an installation, as a user gets them from the tarball."""

import json
import os
import re
import shlex
import shutil
from pathlib import Path

import pytest
from jobs import ROOT, counters, on, plain_job, port_of, run, succeed, used
from stacks import prefix

HERE = Path(__file__).resolve().parent
STRICT = ["-Wall", "-Wextra", "-Werror"]
SCENARIOS = [
    (source.stem, name)
    for source in sorted(HERE.glob("*.c"))
    for name in re.findall(r"SCENARIO\((\w+)\)", source.read_text())
]


@pytest.fixture(scope="module")
def tree(tmp_path_factory):
    """An installation that was packed, unpacked elsewhere, and moved again."""
    work = tmp_path_factory.mktemp("tarball")
    tarball = succeed([ROOT / "scripts/package", "--no-build", work]).stdout.strip()
    succeed(["tar", "-C", work, "-xf", tarball])
    return Path(tarball.removesuffix(".tar.gz")).rename(work / "moved here")


def flags(tree, *options):
    command = ["pkg-config", "--cflags", "--libs", *options, "prepost"]
    return shlex.split(succeed(command, PKG_CONFIG_PATH=tree / "lib/pkgconfig").stdout)


def compiled(tree, source, *options):
    program = tree.parent / source.stem
    if not program.exists():
        succeed(["cc", "-O1", "-g", *STRICT, *options, source, *flags(tree), "-o", program])
    return program


@pytest.mark.parametrize("rail", ["shm", "tcp:lo"])
@pytest.mark.parametrize(("program", "scenario"), SCENARIOS)
def test_conformance_under_the_address_and_leak_sanitizers(tree, program, scenario, rail):
    sanitized = compiled(tree, HERE / f"{program}.c", "-fsanitize=address")
    result = succeed([sanitized, scenario, f"rails={rail}"], ASAN_OPTIONS="detect_leaks=1")
    assert (result.stdout, "Sanitizer" in result.stderr) == ("passed\n", False)


@pytest.mark.parametrize(("language", "standard"), [("c", "c99"), ("c++", "c++11")])
def test_the_header_stands_alone(tree, language, standard):
    options = ["-x", language, f"-std={standard}", "-pedantic", "-fsyntax-only", *STRICT]
    assert succeed(["cc", *options, tree / "include/prepost.h"]).stderr == ""


def test_the_library_exports_the_header_and_nothing_else(tree):
    symbols = succeed(["nm", "-D", "--defined-only", "-j", tree / "lib/libprepost.so"]).stdout
    code = re.sub("//.*", "", (tree / "include/prepost.h").read_text())
    assert set(symbols.split()) == set(re.findall(r"(prepost_\w+)\(", code))
    assert "[libprepost.so.0]" in succeed(["readelf", "-d", tree / "lib/libprepost.so"]).stdout


@pytest.mark.parametrize(
    ("example", "ranks", "says"),
    [
        ("ping_pong", 2, "200000 messages"),
        ("put_get", 2, " 4194304 "),
        ("mini_mpi", 1, "1 ranks add up to 0"),
        ("mini_mpi", 5, "5 ranks add up to 10"),
    ],
)
def test_an_example_builds_with_pkg_config_alone_and_runs(tree, example, ranks, says, tmp_path):
    source = tree / f"share/doc/prepost/examples/c/{example}.c"
    command = [tree / "bin/prepost", "run", "-n", ranks, "--", compiled(tree, source, "-std=c99")]
    assert says in succeed(command, PREPOST_STATS=tmp_path).stdout
    assert [endpoint["port"] for endpoint in counters(tmp_path)] == ["c"] * ranks


def test_the_static_library_needs_no_other_file(tree, tmp_path):
    static = [word.replace("-lprepost", "-l:libprepost.a") for word in flags(tree, "--static")]
    source = shutil.copy(ROOT / "examples/c/ping_pong.c", tmp_path)
    succeed(["cc", source, *static, "-o", tmp_path / "app"])
    assert "libprepost" not in succeed(["ldd", tmp_path / "app"]).stdout
    job = [tree / "bin/prepost", "run", "-n", 2, "--", tmp_path / "app"]
    assert "200000 messages" in succeed(job).stdout


@on(["ompi4+prepost", "ompi4+libfabric", "mpich+prepost"])
def test_the_installed_ports_are_found(stack, tree, tmp_path):
    command = [tree / "bin/prepost", *stack.wrapper[1:-1]]
    job = plain_job(stack, "shared")
    script = succeed([*command, "--print", *job]).stdout + '"$@"'
    assert "moved here/lib" in script and str(ROOT) not in script
    assert succeed(["sh", "-c", script, "sh", *job], PREPOST_STATS=tmp_path).stderr == ""
    assert used(tmp_path) == {port_of(stack), "shm"}


def mpis_seen_by(command, *mpis):
    path = os.pathsep.join([*(str(prefix(mpi) / "bin") for mpi in mpis), "/usr/bin"])
    found = json.loads(succeed([command, "info", "--json"], PATH=path).stdout)["mpis"]
    return {mpi["name"]: (mpi["port"], mpi["reason"]) for mpi in found}


@pytest.mark.conda
def test_info_lists_each_mpi_with_its_port(tree):
    found = mpis_seen_by(tree / "bin/prepost", "mpich", "mvapich", "ompi")
    assert found["MPICH 5.0.2"] == found["MVAPICH 4.1"] == ("libfabric", None)
    assert found["Open MPI 5.0.11"] == ("open-mpi", None)


def test_the_command_alone_names_the_one_command_that_is_missing(tree, tmp_path):
    (tmp_path / "a b/bin").mkdir(parents=True)
    command = shutil.copy(tree / "bin/prepost", tmp_path / "a b/bin")
    refusal = run([command, "mpi", "--", "orterun", "true"]).stderr
    missing = shlex.split(refusal.rpartition("run: ")[2])
    assert missing == [str(ROOT / "scripts/install"), str(tmp_path / "a b")]

    def debians():
        return next(it for name, it in mpis_seen_by(command).items() if "Open MPI" in name)

    port, why = debians()
    assert port is None and "run: " in why
    succeed([*missing, "--no-build"])
    assert debians() == ("open-mpi", None)


def test_completions_and_manual_pages_follow_the_options(tree):
    script = 'source "$1"; COMP_WORDS=(prepost mpi --po) COMP_CWORD=2; _prepost prepost --po mpi'
    completions = tree / "share/bash-completion/completions/prepost"
    offered = succeed(["bash", "-c", script + '; echo "${COMPREPLY[@]}"', "bash", completions])
    assert offered.stdout == "--port\n"
    assert r"\-\-port" in (tree / "share/man/man1/prepost-mpi.1").read_text()


def test_the_conda_recipe_is_of_this_version(tree):
    version = succeed([tree / "bin/prepost", "--version"]).stdout.split()[1]
    assert f'version: "{version}"' in (ROOT / "packaging/conda/recipe.yaml").read_text()
