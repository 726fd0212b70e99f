"""Device memory through each port, and the command, on the stand-in for the driver."""

import json
import os
import re
from pathlib import Path

import pytest
from jobs import PREPOST, ROOT, counters, on, run, succeed
from stacks import BUILT, build, build_on_c_interface, mpiexec

HERE = Path(__file__).resolve().parent
RAILS = pytest.mark.parametrize("rail", ["shm", "tcp:lo"])
C_TYPES = {
    "c_uint": "4",
    "c_int": "4",
    "u8": "1",
    "IpcHandle": "64",
}


def single_copies(directory):
    return sum(endpoint["device"]["single_copy"] for endpoint in counters(directory))


def test_our_table_of_the_driver_agrees_with_nvidias_header(tmp_path):
    """C++ can take a function's type apart, and so compare each argument's size and kind."""
    ours = (ROOT / "src/cuda/driver.rs").read_text()
    constants = re.findall(r"pub const (CU\w+): c_u?int = (\d+);", ours)
    calls = re.findall(r"^    (cu\w+)\((.*)\);$", ours, re.MULTILINE)
    assert len(constants) > 10 and len(calls) > 20
    lines = [
        "#include <cuda.h>",
        "#include <cstddef>",
        "#include <type_traits>",
        "template <int... N, class... A> constexpr bool has(CUresult (*)(A...)) {",
        "  return ((N == (std::is_pointer_v<A> && N < 0 ? -1 : int(sizeof(A)))) && ...); }",
        "static_assert(offsetof(CUDA_MEMCPY2D, srcMemoryType) == 16 && sizeof(CUDA_MEMCPY2D) == 128);",
        "static_assert(offsetof(CUDA_MEMCPY2D, dstDevice) == 56 + 32);",
        "static_assert(offsetof(CUDA_MEMCPY2D, dstPitch) == 56 + 48 && sizeof(CUuuid) == 16);",
        *(f"static_assert({name} == {value});" for name, value in constants),
    ]
    for name, arguments in calls:
        types = arguments.split(", ")
        sizes = ["-1" if it.startswith("*") else C_TYPES.get(it, "8") for it in types]
        # A name that the header redefines would get the old version from the library.
        lines += ["#define TEXT(x) #x\n#define NAME(x) TEXT(x)\n"]
        lines += [f'static_assert(sizeof NAME({name}) == sizeof "{name}");']
        lines += [f"static_assert(has<{', '.join(sizes)}>({name}));"]
    (tmp_path / "check.cpp").write_text("\n".join(lines))
    include = ["-isystem", os.environ["CUDA_INCLUDE"]]
    succeed(["c++", "-std=c++17", "-fsyntax-only", *include, tmp_path / "check.cpp"])


@RAILS
def test_the_c_interface(rail, tmp_path):
    program = build_on_c_interface(HERE / "c_interface.c")
    command = [program, "a_whole_buffer_fills_blocks_and_a_region", f"rails={rail}"]
    assert succeed(command, PREPOST_STATS=tmp_path).stdout == "passed\n"
    assert single_copies(tmp_path) == (rail == "shm")


@RAILS
def test_the_provider(rail):
    program = build(HERE / "provider.c", options=["-lfabric"])
    result = succeed([program], FI_PROVIDER_PATH=BUILT, PREPOST_RAILS=rail)
    assert result.stdout.endswith("passed\n")
    assert result.stderr.count("must be in the host's memory") == 2


@RAILS
@on(["ompi+prepost", "ompi+libfabric"])
def test_a_cuda_aware_mpi_program_runs_unchanged(stack, rail, tmp_path):
    native = "libfabric" not in stack.wrapper
    job = mpiexec(stack, 2, str(HERE / "mpi.c"), ["windows"] * native)
    variables = {"OMPI_MCA_opal_cuda_support": 1, "PREPOST_STATS": tmp_path, "PREPOST_RAILS": rail}
    assert succeed(job, **variables).stdout.endswith("passed\n")
    assert (single_copies(tmp_path) > 0) == (rail == "shm")


@pytest.mark.parametrize(
    "test", ["latency", "bandwidth", "duplex", "get-latency", "put-bandwidth", "get-bandwidth"]
)
def test_perf_measures_device_buffers(test):
    command = [PREPOST, "perf", test, "--memory", "CUDA", "--size=8,100K", "--round=0s", "--json"]
    figures = [json.loads(line) for line in succeed(command).stdout.splitlines()]
    assert [(it["size"], it["value"] > 0) for it in figures] == [(8, True), (102400, True)]


def test_info_names_the_gpus_and_the_way_of_their_bytes():
    text = succeed([PREPOST, "info"], CUDA_VISIBLE_DEVICES=1).stdout
    assert re.search(r"cuda:0 +Stand-in 1, GPU-a1a1\w+: one copy by CUDA IPC", text)
    assert "CUDA_VISIBLE_DEVICES may hide some" in text
    assert "all is staged" in succeed([PREPOST, "info"], PREPOST_RAILS="tcp:lo").stdout
    assert "no CUDA-capable device" in succeed([PREPOST, "info"], CUDA_VISIBLE_DEVICES="").stdout


def test_without_a_driver_device_memory_is_an_error_that_says_so(tmp_path):
    # One that cannot be loaded hides any real one.
    (tmp_path / "libcuda.so.1").touch()
    result = run([PREPOST, "perf", "--memory", "cuda"], LD_LIBRARY_PATH=tmp_path)
    assert (result.returncode, result.stdout) == (1, "")
    assert "device memory needs NVIDIA's driver" in result.stderr


def test_without_a_gpu_the_provider_does_not_offer_hmem():
    search = ["fi_info", "-p", "prepost", "-c", "FI_TAGGED|FI_HMEM"]
    assert "prepost" in succeed(search, FI_PROVIDER_PATH=BUILT).stdout
    assert "-61" in run(search, FI_PROVIDER_PATH=BUILT, CUDA_VISIBLE_DEVICES="").stderr
