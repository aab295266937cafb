"""Whole .cu files, the choice between the compilers, and where they are found."""

import os
import shutil
import signal
import subprocess
from pathlib import Path

import gpuq
import numpy as np
import pytest
from gpuq import GetSymbol, In, Job, Out, SetSymbol, Source
from support import ON_GPU, PATIENCE_S, Daemon, start_script, wait_until

ONE = {"grid": 1, "block": 1}
K = "__global__ void k(double *y) { *y = %s; }\n"
WHO = "#ifdef __CUDACC_RTC__\n#define WHO 1\n#else\n#define WHO 2\n#endif\n"
NVRTC, NVCC = 1, 2
both = pytest.mark.parametrize("compiler", ["nvrtc", "nvcc"])
simulated = pytest.mark.skipif(ON_GPU, reason="it needs the simulator's settings")


def value(gpu, source, kernel="k", dtype=np.float64, **options):
    source = Source(source) if isinstance(source, str) else source
    job = source.kernel(kernel).job(Out(np.empty(1, dtype)), **ONE, **options)
    return gpu.run(job).outputs[0][0]


def real_nvcc():
    cache = Path(gpuq.__file__).parents[2] / "CMakeCache.txt"
    lines = cache.read_text().splitlines() if cache.exists() else []
    built_with = [line.split("=")[1] for line in lines if line.startswith("GPUQ_NVCC:")]
    return next(path for path in [shutil.which("nvcc"), *built_with] if path)


@pytest.fixture
def watched_nvcc(tmp_path, monkeypatch):
    """Makes $GPUQ_NVCC a script that does something first, and returns how often it has run."""

    def install(first=""):
        script, runs = tmp_path / "nvcc", tmp_path / "runs"
        script.write_text(f'#!/bin/sh\necho >> {runs}\n{first}\nexec {real_nvcc()} "$@"\n')
        script.chmod(0o755)
        monkeypatch.setenv("GPUQ_NVCC", str(script))
        return lambda: runs.read_text().count("\n") if runs.exists() else 0

    return install


# ---- Which compiler


@pytest.mark.parametrize(
    ("text", "compiler"),
    [
        ("", NVRTC),
        ("#ifndef _GUARD_H_\n#define _GUARD_H_\n#include <stdint.h>\n#endif", NVRTC),
        ("#include <cuda.h>\n#if CUDA_VERSION < 11000 || !__CUDA_ARCH__\n#error\n#endif", NVRTC),
        ("// #ifdef __linux__\n/* pow */", NVRTC),
        ("#include <vector>\nint main() { return std::vector<int>(1)[0]; }", NVCC),
        ("__global__ void k(double *);\nvoid launch() { k<<<1, 1>>>(nullptr); }", NVCC),
        ("#ifdef __linux__\n#endif", NVCC),
        ("#include <cuda/barrier>\n#if CUDA_VERSION\n#endif", NVCC),
        ("#ifndef INT_MAX\n#endif", NVCC),
        ("#define NEW (OTHER > 4)\n#define OTHER __GNUC__\n#if NEW\n#endif", NVCC),
        ("#if __has_include(<vector>)\n#endif", NVCC),
        ("__device__ double square(float x) { return pow(x, 2); }", NVCC),
    ],
)
def test_nvrtc_compiles_only_what_it_would_compile_as_nvcc_does(gpu, text, compiler):
    assert value(gpu, f"{text}\n{WHO}{K % 'WHO'}") == compiler


def test_a_compiler_can_be_forced(gpu):
    assert value(gpu, Source(WHO + K % "WHO", compiler="nvcc").define(N=1)) == NVCC
    with pytest.raises(gpuq.CompileError, match="host"):
        gpu.load(Source("int main() {}", compiler="nvrtc"))
    with pytest.raises(gpuq.Invalid, match="compiler"):
        Source("", compiler="gcc")


def test_without_nvcc_the_error_says_so_in_a_line(gpu, monkeypatch):
    monkeypatch.setenv("GPUQ_NVCC", "/absent/nvcc")
    assert value(gpu, "#ifdef __linux__\n#endif\n" + K % 3) == 3
    with pytest.raises(gpuq.CompileError) as raised:
        gpu.load(Source("#include <iostream>"))
    assert "nvcc was not found" in raised.value.log.splitlines()[-1]
    with pytest.raises(gpuq.LocalError, match="GPUQ_NVCC"):
        gpu.load(Source("", compiler="nvcc"))


def test_an_error_names_the_users_line_and_not_the_host_code(gpu):
    with pytest.raises(gpuq.CompileError) as raised:
        gpu.load(Source("#include <cstdio>\nint main() {}\n" + K % "typo", path="mine.cu"))
    assert 'mine.cu(3): error: identifier "typo"' in raised.value.log
    assert "host" not in raised.value.log and "unit.cu" not in raised.value.log
    with pytest.raises(gpuq.CompileError) as raised:
        gpu.load(Source('\n#include "absent.h"', path="mine.cu"))
    assert "mine.cu:2:" in raised.value.log.splitlines()[0]


@pytest.mark.parametrize("refusal", ['static_assert(N < 2, "too big");', "#error too big"])
def test_a_variant_that_refuses_itself_is_not_given_to_nvcc(gpu, watched_nvcc, refusal):
    runs = watched_nvcc()
    with pytest.raises(gpuq.CompileError, match="too big"):
        gpu.load(Source(refusal, defines={"N": 2}))
    assert runs() == 0


def test_the_stand_in_headers_agree_with_nvcc(gpu):
    macros = """CUDA_VERSION CUDART_VERSION CHAR_BIT SCHAR_MIN SCHAR_MAX UCHAR_MAX SIZE_MAX INFINITY
        HUGE_VAL HUGE_VALF M_E M_LOG2E M_LN2 M_LN10 M_PI M_PI_2 M_PI_4 M_1_PI M_2_PI M_2_SQRTPI
        M_SQRT2 M_SQRT1_2 INT32_C(1) UINT32_C(1) INT64_C(1) UINT64_C(1)""".split()  # noqa: SIM905
    for name in "SHRT", "INT", "LONG", "LLONG", "INT8", "INT16", "INT32", "INT64":
        macros += [f"{name}_MIN", f"{name}_MAX", f"U{name}_MAX"]
    for name in "FLT", "DBL":
        macros += [f"{name}_{part}" for part in ("MIN", "MAX", "EPSILON", "MANT_DIG")]
    kinds = [f"{kind}{bits}" for kind in ("", "_least", "_fast") for bits in (8, 16, 32, 64)]
    types = [f"std::{u}int{kind}_t(-1)" for u in ("", "u") for kind in [*kinds, "ptr", "max"]]
    mixed = ["fmax(.1f, 0)", "std::fmin(1, .1f)", "atan2(.1f, 3u)", "fmod(.7f, 1L)"]
    mixed += ["hypot(.1f, 3)", "fma(.1f, 3, .1f)", "std::abs(-1.5f)", "std::sqrt(2.f)"]
    layout = ["sizeof(CUtensorMap)", "alignof(CUtensorMap)", "std::size_t(1)", "std::ptrdiff_t(1)"]
    expressions = [*macros, *types, *mixed, *layout]

    names = ["char", "short", "int", "long", "long long"]
    names = [f"{sign} {name}" for sign in ("signed", "unsigned") for name in names]
    headers = "cuda.h", "cstdint", "climits", "cfloat", "cmath", "cstddef"
    text = "".join(f"#include <{header}>\n" for header in headers)
    for number, name in enumerate([*names, "float", "double"]):
        text += f"__device__ int kind({name}) {{ return {number}; }}\n"
    body = "".join(f"*y++ = {each}; *y++ = kind({each});\n" for each in expressions)

    def values(compiler):
        source = Source(f"{text}__global__ void k(double *y) {{\n{body}}}", compiler=compiler)
        job = source.kernel("k").job(Out(np.empty((len(expressions), 2))), **ONE)
        return dict(zip(expressions, gpu.run(job).outputs[0].tolist(), strict=True))

    assert values("nvrtc") == values("nvcc")


def test_a_sources_own_template_is_not_passed_over_for_a_stand_in(gpu):
    text = "template <class A, class B> __device__ A hypot(A, B) { return 7; }\n"
    assert value(gpu, text + K % "hypot(1.f, 2)") == 7


@pytest.mark.parametrize(
    ("compiler", "dialect"), [("nvrtc", "c++03"), ("nvrtc", "c++11"), ("nvcc", "c++11")]
)
def test_an_old_dialect_compiles(gpu, compiler, dialect):
    source = Source('extern "C" ' + K % 3, options=[f"-std={dialect}"], compiler=compiler)
    assert value(gpu, source) == 3


def test_a_source_that_relies_on_nvrtcs_own_integers_still_compiles(gpu):
    text = "#include <stdint.h>\n__global__ void k(uint64_t *y) { atomicAdd(y, 3); }"
    assert value(gpu, text, dtype=np.uint64) == 3


@pytest.mark.parametrize("compiler", ["auto", "nvcc"])
def test_a_header_of_the_users_may_have_a_system_headers_name(gpu, tmp_path, compiler):
    (tmp_path / "math.h").write_text("#define MINE 3\n")
    (tmp_path / "k.cu").write_text('#include "math.h"\n' + K % "MINE")
    assert value(gpu, Source.open(tmp_path / "k.cu", compiler=compiler)) == 3


# ---- Names and macros


@both
def test_names_are_as_in_cpp(gpu, compiler):
    text = """
        namespace lib {
        __constant__ float base;
        static __device__ int seen = 5;
        template <class T, int N> static __global__ void fill(T *y) { *y = base + N; seen += N; }
        }
        namespace { __global__ void hidden(double *y) { *y = 1; } }
        extern "C" __global__ void plain(double *y) { *y = 2; }
        __global__ void twin(double *y) { *y = 3; }
        __global__ void twin(int *y) { *y = 4; }"""
    source = Source(text, compiler=compiler)
    job = Job(
        SetSymbol(source, "lib::base", In(np.float32([10]))),
        source.kernel("lib::fill<double, 7>").launch(Out(np.empty(1)), **ONE),
        GetSymbol(source, "lib::seen", Out(np.empty(1, np.int32))),
    )
    assert [output[0] for output in gpu.run(job).outputs] == [17, 12]
    assert [value(gpu, source, name) for name in ("hidden", "plain", "_Z4twinPd")] == [1, 2, 3]
    with pytest.raises(gpuq.Invalid, match="plain"):
        value(gpu, source, "plian")
    with pytest.raises(gpuq.CompileError, match="fill"):
        value(gpu, source, "lib::fill<7>")


@both
@pytest.mark.parametrize("kernel", ["k", ""])
@pytest.mark.parametrize(
    "text",
    [
        'extern "C" __global__ void __launch_bounds__(32) k(T *__restrict__ y) { *y = 1; }',
        'extern "C" {\n#if 0\n__global__ void gone(int);\n#endif\n__global__ void k(T *y) {} }',
        '#define KERNEL(name) extern "C" __global__ void name(T *y) {}\nKERNEL(k)',
    ],
)
def test_the_compiler_gives_the_types_of_a_c_kernel(gpu, compiler, kernel, text):
    source = Source(text, defines={"T": "double"}, compiler=compiler)

    def warnings(dtype):
        return gpu.run(source.kernel(kernel).job(Out(np.empty(2, dtype)), **ONE)).warnings

    assert warnings(np.float64) == () and gpu.load(source) == ""
    if kernel or "KERNEL" not in text:
        (warning,) = warnings(np.float32)
        assert "double *" in warning and "float32" in warning


@both
def test_a_c_kernel_may_use_all_of_constant_memory(gpu, compiler):
    text = '__constant__ double table[8192] = {3};\nextern "C" ' + K % "table[threadIdx.x]"
    assert value(gpu, Source(text, compiler=compiler)) == 3


def test_a_variable_is_not_read_past_its_end_or_into_an_input(gpu):
    source = Source("__device__ int v = 7;\n" + K % "v")
    with pytest.raises(gpuq.Invalid, match="has 4 bytes, but was asked for 8"):
        gpu.run(Job(GetSymbol(source, "v", Out(np.empty(2, np.int32)))))
    with pytest.raises(TypeError, match="Out"):
        GetSymbol(source, "v", In(np.zeros(1, np.int32)))


@both
@pytest.mark.parametrize("header", ["", "cuda_fp16.h", "cuda/std/type_traits"])
def test_a_macro_may_have_a_name_that_cudas_headers_use(gpu, compiler, header):
    text = f"#include <{header}>\n" if header else ""
    text += "__global__ void k(T *y) { *y = size + x + value + SUM(1, 2); }"
    macros = {"T": "double", "size": 100, "x": 20, "value": 0.5, "SUM(a, b)": "(a + b)"}
    assert value(gpu, Source(text, defines=macros, compiler=compiler)) == 123.5


def test_a_macro_is_hidden_from_the_systems_headers_but_not_from_the_users(gpu, tmp_path):
    (tmp_path / "mine.h").write_text("#include <cub/block/block_reduce.cuh>\nT *make();")
    text = "#include <mine.h>\n" + K % "BLOCK_THREADS"
    macros = {"T": "float", "BLOCK_THREADS": 64}
    assert value(gpu, Source(text, defines=macros, includes=[tmp_path], compiler="nvcc")) == 64


@both
def test_the_headers_own_settings_reach_them(gpu, compiler):
    text = "#include <cassert>\n__global__ void k(double *y) { assert(*y > 0); *y = 1; }"
    assert value(gpu, Source(text, defines={"NDEBUG": 1}, compiler=compiler)) == 1


@both
def test_paths_and_values_are_not_taken_apart(gpu, tmp_path, compiler):
    (folder := tmp_path / "a b,$c;'é").mkdir()
    (folder / "far.h").write_text("#define FAR 100\n")
    (folder / "k.cuh").write_bytes(
        b"\xef\xbb\xbf#pragma once\r\n#include <far.h> // caf\xe9\r\n"
        + (K % "FAR + sizeof(TEXT) + sizeof(_EARLY)").encode()
    )
    macros = {"TEXT": '"a,$b `c`"', "_EARLY": '"a,$b \\"c"'}
    source = Source.open(folder / "k.cuh", includes=[folder], defines=macros, compiler=compiler)
    assert value(gpu, source) == 100 + 9 + 8


# ---- Linking

NESTED = """
    __global__ void inner(double *y) { *y = 3; }
    __global__ void k(double *y) { inner<<<1, 1>>>(y); }"""


def test_a_launch_from_the_device_is_linked_or_refused_with_the_remedy(gpu):
    if gpu.simulated:
        with pytest.raises(gpuq.CompileError, match="as a step of the job"):
            value(gpu, NESTED)
    else:
        source = Source(NESTED)
        for _ in range(3):
            assert [value(gpu, K % 1), value(gpu, source), value(gpu, source, bench=2)] == [1, 3, 3]


@pytest.mark.parametrize("options", [[], ["-rdc=true"]])
def test_a_function_of_another_file_is_refused_with_the_remedy(gpu, options):
    assert value(gpu, Source(K % 3, options=options)) == 3
    with pytest.raises(gpuq.CompileError, match=r"(?s)elsewhere.*-dlink"):
        value(gpu, Source("__device__ int elsewhere();\n" + K % "elsewhere()", options=options))


@pytest.mark.parametrize("kind", ["cubin", "ptx"])
@pytest.mark.parametrize("text", [NESTED, "__device__ int elsewhere();\n" + K % "elsewhere()"])
def test_a_module_that_was_not_linked_is_refused_with_the_remedy(gpu, tmp_path, kind, text):
    (tmp_path / "k.cu").write_text(text)
    command = [real_nvcc(), "-rdc=true", f"-{kind}", f"-arch=sm_{gpu.devices[0].sm}", "k.cu"]
    subprocess.run(command, cwd=tmp_path, check=True)
    with pytest.raises(gpuq.CompileError, match="-dlink"):
        value(gpu, gpuq.Module(tmp_path / f"k.{kind}"))


# ---- The cache, and the compilers' processes


def test_nvccs_work_is_kept_until_any_file_that_it_read_changes(
    gpu, tmp_path, monkeypatch, watched_nvcc
):
    runs = watched_nvcc()
    monkeypatch.setenv("CPATH", str(tmp_path))
    text = "#define NAME <far.h>\n#include NAME\nint main() {}\n" + K % "FAR"
    for number in 1, 2:
        (tmp_path / "far.h").write_text(f"#define FAR {number}\n")
        assert value(gpu, text) == number
        before = runs()
        assert value(gpu, text) == number and runs() == before > 0


@pytest.mark.parametrize(
    "text",
    [
        'const auto *s = R"(" /*)";\n#include "v.h"\n/**/',
        "constexpr int n = 1'000; // it's /*\n#include \"v.h\"\n/**/",
        '\r#include "v.h"\r',
    ],
)
def test_no_include_hides_from_the_cache(gpu, tmp_path, text):
    text = text.replace("const auto", "__device__ const char") + "\n" + K % "V"
    for number in 1, 2:
        (tmp_path / "v.h").write_text(f"#define V {number}\n")
        assert value(gpu, Source(text, includes=[tmp_path])) == number


@pytest.mark.parametrize("victim", ["$$", "$PPID"])
def test_a_compiler_that_was_killed_is_started_again(gpu, tmp_path, watched_nvcc, victim):
    watched_nvcc(f"mkdir {tmp_path}/once 2>/dev/null && kill -KILL {victim}")
    assert value(gpu, Source(K % 3, compiler="nvcc")) == 3
    assert (tmp_path / "once").exists()


def test_a_compiler_that_keeps_dying_is_given_up(gpu, watched_nvcc):
    runs = watched_nvcc("kill -SEGV $$")
    with pytest.raises(gpuq.CompileError, match="died of signal 11"):
        gpu.load(Source("", compiler="nvcc"))
    assert runs() == 3


def is_running(pid):
    try:
        return ") Z " not in Path(f"/proc/{pid}/stat").read_text()
    except OSError:
        return False


@pytest.mark.parametrize("ending", ["time limit", "killed client"])
def test_a_stopped_nvcc_leaves_no_process_and_no_file(
    daemon, tmp_path, monkeypatch, watched_nvcc, ending
):
    (scratch := tmp_path / "tmp").mkdir()
    monkeypatch.setenv("TMPDIR", str(scratch))
    watched_nvcc(f"sleep 600 & echo $! > {tmp_path}/new; mv {tmp_path}/new {tmp_path}/pid; wait")
    limit = 3 if ending == "time limit" else PATIENCE_S
    script = f"gpuq.connect().load(gpuq.Source('', compiler='nvcc', compile_timeout={limit}))"
    with start_script(script, daemon.socket) as process:
        wait_until((tmp_path / "pid").exists)
        if ending == "killed client":
            process.send_signal(signal.SIGKILL)
        else:
            assert "compile_timeout of 3 s" in process.stderr.read()
    pid = (tmp_path / "pid").read_text().strip()
    wait_until(lambda: not is_running(pid) and not list(scratch.iterdir()))


@pytest.mark.parametrize(
    ("variable", "folder"),
    [("CONDA_PREFIX", "."), ("VIRTUAL_ENV", "lib/python3.12/site-packages/nvidia/cu13")],
)
def test_nvcc_is_found_in_an_environment(daemon, tmp_path, watched_nvcc, variable, folder):
    runs = watched_nvcc()
    (programs := tmp_path / "env" / folder / "bin").mkdir(parents=True)
    (tmp_path / "nvcc").rename(programs / "nvcc")
    (tmp_path / "k.cu").write_text("int main() {}\n" + K % 3)
    kept = {"PATH", "LD_LIBRARY_PATH", "XDG_CACHE_HOME"} & os.environ.keys()
    settings = {name: os.environ[name] for name in kept}
    settings |= {variable: str(tmp_path / "env"), "GPUQ_SOCKET": daemon.socket}
    subprocess.run(["gpuq", "inspect", tmp_path / "k.cu"], env=settings, check=True)
    assert runs() > 0


# ---- Other GPUs and drivers


@simulated
@both
def test_each_kind_of_gpu_gets_its_own_code(monkeypatch, compiler):
    monkeypatch.setenv("GPUQ_SIM_ARCHITECTURES", "75,90,80")
    with Daemon(gpus=3) as daemon, gpuq.connect(daemon.socket) as gpu:
        source = Source("namespace {\n" + K % "__CUDA_ARCH__" + "}", compiler=compiler)
        assert [value(gpu, source, device=index) for index in range(3)] == [750, 900, 800]

        modern = Source(K % "__reduce_add_sync(1, 3)", compiler=compiler)
        assert "did not compile for sm_75" in gpu.load(modern)
        assert [value(gpu, modern) for _ in range(6)] == [3] * 6
        with pytest.raises(gpuq.Error, match="cannot run"):
            value(gpu, modern, device=0)


@simulated
@both
@pytest.mark.parametrize(("refused", "others"), [(900, {750, 800}), (800, {750, 900})])
def test_a_gpu_that_a_source_refuses_gets_no_older_gpus_code(compiler, refused, others):
    kinds = {"GPUQ_SIM_ARCHITECTURES": "75,80,90"}
    with Daemon(3, environment=kinds) as daemon, gpuq.connect(daemon.socket) as gpu:
        head = f"#if __CUDA_ARCH__ == {refused}\n#error not here\n#endif\n"
        source = Source(head + K % "__CUDA_ARCH__", compiler=compiler)
        for index, arch in enumerate([750, 800, 900]):
            if arch in others:
                assert value(gpu, source, device=index) == arch
                continue
            with pytest.raises(gpuq.Error, match="cannot run"):
                value(gpu, source, device=index)


@simulated
@both
def test_a_c_kernel_runs_only_where_it_has_the_types_that_are_checked(compiler):
    text = """#if __CUDA_ARCH__ >= 900
        typedef double T;
        #else
        typedef float T;
        #endif
        extern "C" __global__ void k(T *out) { *out = 1; }"""
    kinds = {"GPUQ_SIM_ARCHITECTURES": "75,90"}
    with Daemon(2, environment=kinds) as daemon, gpuq.connect(daemon.socket) as gpu:
        source = Source(text, compiler=compiler)
        assert "another type" in gpu.load(source) and value(gpu, source) == 1
        with pytest.raises(gpuq.Error, match="cannot run"):
            value(gpu, source, device=0)
        assert gpu.load(Source(text.replace("float", "double"), compiler=compiler)) == ""


def test_a_kernel_in_an_unnamed_namespace_has_one_symbol_in_every_process(daemon):
    def symbol(number):
        with gpuq.connect(daemon.socket) as gpu:
            source = Source("namespace {\n" + K % number + "}", compiler="nvrtc")
            return gpu.inspect(source)["kernels"][0]["name"]

    assert symbol(1) == symbol(2)


@simulated
def test_everything_runs_on_the_oldest_driver(monkeypatch):
    monkeypatch.setenv("GPUQ_SIM_DRIVER_VERSION", "12040")
    with Daemon() as daemon, gpuq.connect(daemon.socket) as gpu:
        text = "__device__ int v = 2;\n" + K % "++v + !malloc(1)"
        for compiler in "nvrtc", "nvcc":
            assert value(gpu, Source(text, compiler=compiler), check=True, bench=2) == 3
        x = np.eye(4, dtype=np.float32)
        assert gpu.reduce("sum", gpu.matmul(x, x)) == 4
        with pytest.raises(gpuq.CompileError, match="version"):
            gpu.inspect(gpuq.Module(b".version 99.0\n.target sm_75\n.address_size 64\n"))


@simulated
@pytest.mark.parametrize("arch", ["sm_90a", "sm_90"])
def test_a_cubins_suffix_is_read(monkeypatch, tmp_path, arch):
    monkeypatch.setenv("GPUQ_SIM_ARCHITECTURES", "75")
    (tmp_path / "k.cu").write_text(K % 1)
    subprocess.run([real_nvcc(), "-cubin", f"-arch={arch}", "k.cu"], cwd=tmp_path, check=True)
    refused = pytest.raises(gpuq.CompileError, match=f"is for {arch},")
    with Daemon() as daemon, gpuq.connect(daemon.socket) as gpu, refused:
        gpu.load(gpuq.Module(tmp_path / "k.cubin"))
