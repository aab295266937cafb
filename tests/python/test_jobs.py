"""Modules, arguments, steps and residents."""

import ctypes
import gc
import pickle
import weakref

import gpuq
import numpy as np
import pytest
from gpuq import In, InOut, Out
from support import CRASH, FILL, KERNELS, SAXPY, fill, nap

PTX = b"""
.version 7.0
.target sm_75
.address_size 64
.visible .entry seven(.param .u64 to) {
    .reg .u64 p;
    ld.param.u64 p, [to];
    st.u32 [p], 7;
    ret;
}
"""
X = np.arange(64, dtype=np.float32)


def saxpy(x, y, a=2):
    return SAXPY.launch(np.int32(64), np.float32(a), x, y, grid=2, block=32)


def test_a_job_changes_its_array_and_says_where_it_ran(gpu):
    y = np.ones_like(X)
    result = gpu.run(gpuq.Job(saxpy(In(X), InOut(y))))
    assert np.array_equal(y, 2 * X + 1)
    assert result.outputs[0] is y
    assert (result.ok, result.status) == (True, "ok")
    assert result.device in [device.uuid for device in gpu.devices]
    assert result.id > 0 and result.times.run > 0


def test_records_cannot_be_unpacked_so_that_they_can_grow(gpu):
    result = gpu.run(nap(0, bench=1))
    for record in gpu.devices[0], result.times, result.timing:
        assert pickle.loads(pickle.dumps(record)) == record
        with pytest.raises(TypeError):
            iter(record)


def test_out_starts_as_zeros_and_to_spares_the_source(gpu):
    y, to = np.ones_like(X), np.empty_like(X)
    gpu.run(gpuq.Job(saxpy(In(X), InOut(y, to))))
    assert np.array_equal(to, 2 * X + 1) and (y == 1).all()
    gpu.run(gpuq.Job(saxpy(In(X), Out(y))))
    assert np.array_equal(y, 2 * X)


def test_modules_come_from_bytes_and_paths(gpu, tmp_path):
    (path := tmp_path / "seven.ptx").write_bytes(PTX)
    for image in PTX, path, str(path):
        job = gpuq.Module(image).kernel().job(Out(np.zeros(1, np.int32)), grid=1, block=1)
        assert gpu.run(job).outputs[0] == 7
    assert gpu.inspect(gpuq.Module(PTX))["kernels"][0]["name"] == "seven"


def test_templates_are_named_as_written_even_after_a_first_use(gpu):
    source, values = KERNELS.define(), np.ones(4)
    gpu.run(source.kernel("scale<double, 3>").job(InOut(values), grid=1, block=4))
    gpu.run(source.kernel("scale<double, 5>").job(InOut(values), grid=1, block=4))
    assert (values == 15).all()


def test_a_bad_name_costs_only_the_jobs_that_use_it(gpu):
    source, values = KERNELS.define(), np.ones(4)
    bad, good = (
        source.kernel(name).job(InOut(values), grid=1, block=4)
        for name in ("scale<dubble, 3>", "scale<double, 3>")
    )
    for _ in range(2):
        with pytest.raises(gpuq.CompileError, match="dubble"):
            gpu.run(bad)
        gpu.run(good)
    assert (values == 9).all()


def test_a_source_is_compiled_in_the_present_directory_and_environment(gpu, tmp_path, monkeypatch):
    def value():
        source = gpuq.Source('#include "value.h"\n__global__ void k(int *to) { *to = VALUE; }')
        job = source.kernel("k").job(Out(np.zeros(1, np.int32)), grid=1, block=1)
        return gpu.run(job).outputs[0]

    for number in 1, 2:
        (folder := tmp_path / str(number)).mkdir()
        (folder / "value.h").write_text(f"#define VALUE {number}\n")
        monkeypatch.chdir(folder)
        assert value() == number
    (folder / "value.h").write_text("#define VALUE 3\n")
    assert value() == 3
    monkeypatch.setenv("GPUQ_NVRTC", str(tmp_path / "missing"))
    with pytest.raises(gpuq.LocalError, match="GPUQ_NVRTC"):
        value()


def test_dimensions_shared_memory_and_null_arrive(gpu):
    sizes = np.zeros(8, np.int32)
    options = {"grid": (2, np.int64(3)), "block": (4, 1, 2), "shared": 60000}
    gpu.run(KERNELS.kernel("describe").job(Out(sizes), None, **options))
    assert list(sizes) == [2, 3, 1, 4, 1, 2, 60000, 1]


class Span(ctypes.Structure):
    _fields_ = (("count", ctypes.c_int), ("factor", ctypes.c_float), ("data", ctypes.c_void_p))


@pytest.mark.parametrize(
    "span",
    [Span(2, 3), np.array((2, 3, 0), [("count", "i4"), ("factor", "f4"), ("data", "u8")])],
)
def test_a_struct_gets_its_address(gpu, span):
    values = np.ones(4, np.float32)
    argument = gpuq.Struct(span, {"data": InOut(values).at(4)})
    gpu.run(KERNELS.kernel("scale_span").job(argument, grid=1, block=4))
    assert list(values) == [1, 3, 3, 1]


def test_a_tensor_map_is_checked_against_its_array(gpu):
    if gpu.devices[0].sm < 90:
        pytest.skip("needs sm_90")
    text = "struct alignas(64) Map { char bytes[128]; }; __global__ void take(Map) {}"
    take, matrix = gpuq.Source(text).kernel("take"), In(X.reshape(4, 16))
    assert gpu.run(take.job(gpuq.TensorMap(matrix, (2, 4)), grid=1, block=1)).ok
    with pytest.raises(gpuq.Invalid):  # a box's rows are a multiple of 16 bytes
        gpu.run(take.job(gpuq.TensorMap(matrix, (4, 2)), grid=1, block=1))


def test_steps_share_buffers_and_symbols(gpu):
    between, y = gpuq.Scratch(64, np.float32), Out(np.empty_like(X))
    job = gpuq.Job(
        gpuq.SetSymbol(KERNELS, "weights", In(X[4:8])),
        KERNELS.kernel("read_weights").launch(between, grid=1, block=4),
        gpuq.Copy(y.at(16), between, 16),
        saxpy(between, y),
    )
    assert list(gpu.run(job).outputs[0][:9]) == [8, 10, 12, 14, 4, 5, 6, 7, 0]


def test_an_array_cannot_carry_data_between_steps():
    y, z = np.zeros((2, 64), np.float32)
    with pytest.raises(gpuq.Invalid, match="same marker"):
        gpuq.Job(saxpy(In(X), Out(y)), saxpy(In(y), Out(z)))
    matrix = y.reshape(8, 8)
    with pytest.raises(gpuq.Invalid, match="same marker"):
        gpuq.Job(saxpy(In(X), Out(y)), gpuq.Matmul(matrix, matrix))


def test_outputs_must_not_share_memory(gpu):
    y = np.zeros(128, np.float32)
    with pytest.raises(gpuq.Invalid, match="same marker"):
        gpu.run(gpuq.Job(saxpy(InOut(y[:64]), Out(y[63:127]))))
    with pytest.raises(gpuq.Invalid, match="same marker"):
        gpuq.Job(saxpy(In(X), Out(y)), saxpy(In(X), Out(y)))
    with pytest.raises(gpuq.Invalid, match="same marker"):
        gpuq.Job(gpuq.Reduce("sum", X, out=y[:1]), saxpy(In(X), Out(y)))
    gpu.run(gpuq.Job(saxpy(InOut(X, to=y[:64]), Out(y[64:]))))
    assert np.array_equal(y, [*X, *2 * X])


class Word(ctypes.Union):
    _fields_ = (("whole", ctypes.c_int), ("real", ctypes.c_float))


@pytest.mark.parametrize("value", [ctypes.c_int(7), Word(7), (ctypes.c_short * 2)(7, 0)])
def test_a_ctypes_value_is_its_bytes(gpu, value):
    assert gpu.run(FILL.job(Out(np.zeros(1, np.int32)), value, grid=1, block=1)).outputs[0] == 7


@pytest.mark.parametrize(
    ("make", "fix"),
    [
        (lambda: FILL.job(None, 7, grid=1, block=1), r"argument 1 .*np\.int32\(7\)"),
        (lambda: FILL.job(None, 2.5, grid=1, block=1), r"np\.float32\(2\.5\)"),
        (lambda: FILL.job(X, grid=1, block=1), r"gpuq\.In\(a\)"),
        (lambda: FILL.job("text", grid=1, block=1), "expected a NumPy scalar"),
        (lambda: FILL.job(grid=1, block=1, timeuot=1), "no option 'timeuot'"),
        (lambda: In(X[::2]), r"np\.ascontiguousarray"),
        (lambda: In(X.reshape(8, 8).T), r"a\.T"),
        (lambda: In(X.astype(">f4")), "newbyteorder"),
        (lambda: In(np.zeros(1, [("v", ">f4", 3)])), "newbyteorder"),
        (lambda: gpuq.Struct(np.zeros((), [("n", ">i4")]), {}), "newbyteorder"),
        (lambda: FILL.job(np.zeros(1, [("n", ">i4")])[0], grid=1, block=1), "newbyteorder"),
        (lambda: In(np.ma.masked_less(X, 3)), "filled"),
        (lambda: In(np.array([None])), "astype"),
        (lambda: In([1, 2]), r"np\.asarray"),
        (lambda: Out(np.frombuffer(bytes(8))), "read-only"),
        (lambda: InOut(X, np.empty(3)), "256 bytes"),
        (lambda: In(X).at(257), "outside"),
        (lambda: gpuq.Module("kernel.cu"), r"Source\.open"),
        (lambda: gpuq.Source("kernel.cu"), r"Source\.open"),
        (lambda: gpuq.Struct(Span(), {"count": In(X)}), "8 bytes"),
    ],
)
def test_mistakes_are_refused_with_the_fix(make, fix):
    with pytest.raises((TypeError, gpuq.Invalid), match=fix):
        make()


@pytest.mark.parametrize("grid", [-1, 2**32 + 1, (1, 1, 1, 1), 1.5, 0])
def test_a_bad_grid_is_refused_and_never_wrapped(gpu, grid):
    with pytest.raises(TypeError if grid == 1.5 else gpuq.Invalid):
        gpu.run(FILL.job(gpuq.Scratch(4), np.int32(1), grid=grid, block=1))


@pytest.mark.parametrize(
    ("job", "error", "words"),
    [
        (CRASH.job(grid=1, block=1), gpuq.Fault, "ILLEGAL_ADDRESS"),
        (nap(timeout=0.1), gpuq.Timeout, ""),
        (nap(timeout=0), gpuq.Invalid, "above 0"),
        (nap(device=99), gpuq.Invalid, "no GPU"),
        (FILL.job(None, np.int64(1), grid=1, block=1), gpuq.Invalid, "8"),
        (FILL.job(gpuq.Scratch(1 << 42), np.int32(1), grid=1, block=1), gpuq.TooLarge, ""),
        (gpuq.Source("int x = y;").kernel().job(grid=1, block=1), gpuq.CompileError, '"y"'),
    ],
)
def test_each_status_has_its_exception_and_costs_one_job(gpu, job, error, words):
    with pytest.raises(error, match=words or None) as caught:
        gpu.run(job)
    copy = pickle.loads(pickle.dumps(caught.value))
    assert (type(copy), str(copy)) == (error, str(caught.value))
    assert gpu.run(fill(np.zeros(1, np.int32), 5)).outputs[0] == 5


def test_a_log_need_not_be_utf8(gpu):
    assert "number 3" in gpu.run(KERNELS.kernel("say").job(np.int32(3), grid=1, block=1)).log


def test_a_pickled_job_keeps_its_shared_buffers(gpu):
    y = InOut(np.ones_like(X))
    job = pickle.loads(pickle.dumps(gpuq.Job(saxpy(In(X), y), saxpy(In(X), y), priority=3)))
    (output,) = pickle.loads(pickle.dumps(gpu.run(job))).outputs
    assert np.array_equal(output, 4 * X + 1)


def test_arrays_are_held_until_the_job_ends_and_no_longer(gpu):
    first = gpu.submit(nap(0.3, device=0))
    x = X.copy()
    held = weakref.ref(x)
    future = gpu.submit(gpuq.Job(nap(0.3).steps[0], saxpy(In(x), Out(np.empty_like(X)))))
    del x
    gc.collect()
    assert held() is not None or future.done()
    assert np.array_equal(future.result().outputs[0], 2 * X) and first.result().ok
    assert held() is None


def test_zero_copy_arrays_outlive_their_client(gpu):
    y = gpu.empty((8, 8), np.float32)
    y[:] = 1
    gpu.run(gpuq.Job(saxpy(In(X), InOut(y))))
    assert y.ctypes.data % 256 == 0 and gpu.empty(0, np.int8).size == 0
    gpu.close()
    assert np.array_equal(y.ravel(), 2 * X + 1)


def test_residents_keep_their_order(gpu):
    x = gpu.upload(X)
    y = gpu.resident(64, np.float32, device=x.device)
    for a in range(20):
        gpu.submit(gpuq.Job(saxpy(In(x), InOut(y), a)))
    assert np.array_equal(y.download(), 190 * X)
    y.upload(X[:2], start=62)
    assert list(y.download(start=61)) == [190 * 61, 0, 1]


def test_residents_refuse_misuse(gpu):
    resident = gpu.upload(X)
    with pytest.raises(gpuq.Invalid, match="float64"):
        resident.upload(np.zeros(2))
    with pytest.raises(gpuq.Invalid, match="do not fit"):
        resident.upload(X, start=1)
    with pytest.raises(TypeError, match="InOut"):
        Out(resident)
    with pytest.raises(TypeError, match="cannot be pickled"):
        pickle.dumps(In(resident))
    resident.free()
    with pytest.raises(gpuq.Invalid, match="freed"):
        resident.download()
