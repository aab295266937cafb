"""The built-ins, against NumPy."""

import pickle

import gpuq
import numpy as np
import pytest
from numpy.testing import assert_allclose


def random(*shape, dtype=np.float64):
    return (10 * np.random.default_rng(sum(shape)).standard_normal(shape)).astype(dtype)


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int32, np.int64])
def test_reductions(gpu, dtype):
    x = random(30, 10, dtype=dtype)
    for name in "sum", "min", "max", "argmin", "argmax":
        found, expected = gpu.reduce(name, x), getattr(np, name)(x)
        assert found.dtype == expected.dtype
        assert_allclose(found, expected, 1e-5)
    assert_allclose(gpu.reduce("dot", x, gpu.upload(x)), np.vdot(x, x), 1e-5)
    assert_allclose(gpu.reduce("norm", x), np.linalg.norm(x), 1e-5)


@pytest.mark.parametrize(
    ("a", "b"),
    [
        (random(5, 7), random(7, 3)),
        (random(7, 5).T, random(14, 6)[::2, 1:4]),
        (random(2, 3, 5, 7), random(7, 3)),
        (random(1, 7), random(4, 7, 1)),
        (np.broadcast_to(random(1, 7), (5, 7)), random(7, 3)),
        (random(5, 0), random(0, 3)),
    ],
)
def test_matmul_follows_strides_and_batches(gpu, a, b):
    assert_allclose(gpu.matmul(a, b), a @ b, 1e-10)
    job = pickle.loads(pickle.dumps(gpuq.Job(gpuq.Matmul(a, b))))
    assert_allclose(gpu.submit(job).result().outputs[0], a @ b, 1e-10)


def test_matmul_adds_into_part_of_an_array(gpu):
    a, b, c = random(4, 5), random(5, 3), np.ones((6, 6))
    expected = c.copy()
    expected[1:5, :3] = 2 * a @ b + 3
    gpu.run(gpuq.Job(gpuq.Matmul(a, b, out=c[1:5, :3], alpha=2, beta=3), timeout=30, device=0))
    assert_allclose(c, expected)


def test_bfloat16(gpu):
    dtype = pytest.importorskip("ml_dtypes").bfloat16
    a = np.arange(6).reshape(2, 3).astype(dtype)
    assert gpu.matmul(a, a.T).tolist() == [[5, 14], [14, 50]]


def test_eigh(gpu):
    a = random(3, 6, 6)
    a += a.swapaxes(1, 2)
    values, vectors = gpu.eigh(a)
    assert_allclose(values, np.linalg.eigvalsh(a))
    assert_allclose(a @ vectors, vectors * values[:, None, :], atol=1e-9)


def test_steps_pass_data_on_the_gpu(gpu):
    x = random(9, 4)
    resident, gram = gpu.upload(x), gpuq.Scratch((4, 4), np.float64)
    product = gpuq.Matmul(gpuq.Transposed(resident), resident, out=gram)
    (values,) = gpu.run(gpuq.Job(product, gpuq.Eigh(gram, vectors=False))).outputs
    assert_allclose(values, np.linalg.eigvalsh(x.T @ x))


def test_a_resident_is_known_under_all_its_names(gpu):
    x = random(8, 8)
    x += x.T
    a, b, again = gpu.upload(x, name="a"), gpu.upload(x), gpu.open_resident("a")
    gpu.remove_resident("a")
    for read, written in [(a, again), (a, gpuq.InOut(a)), (gpuq.In(again), gpuq.InOut(a))]:
        with pytest.raises(gpuq.Invalid, match="overlaps"):
            gpu.run(gpuq.Job(gpuq.Matmul(read, b, out=written)))
    with pytest.raises(gpuq.Invalid, match="overlap"):
        gpu.run(gpuq.Job(gpuq.Copy(gpuq.InOut(a), gpuq.In(again))))

    successor = gpu.resident(x.shape, x.dtype, name="a")
    gpu.remove_resident("a")
    gpu.run(gpuq.Job(gpuq.Matmul(a, b, out=successor)))
    assert_allclose(successor.download(), x @ x)

    (values,) = gpu.run(gpuq.Job(gpuq.Eigh(gpuq.In(again), vectors=a))).outputs
    assert_allclose(x @ a.download(), a.download() * values, atol=1e-9)


def test_a_mask_is_not_ignored(gpu):
    with pytest.raises(TypeError, match="filled"):
        gpu.reduce("sum", np.ma.masked_less(random(9), 0))


def test_an_array_that_has_shrunk_since_its_step_was_made_is_refused(gpu):
    job = gpuq.Job(gpuq.Reduce("sum", x := np.ones(1000)))
    x.resize(10, refcheck=False)
    with pytest.raises(gpuq.Invalid, match="changed its shape"):
        gpu.run(job)


def test_compare(gpu):
    x = random(100)
    gpu.compare(x + 1e-3, x, atol=1e-2)
    with pytest.raises(gpuq.CheckFailed):
        gpu.compare(x + 1e-3, x, atol=1e-4)


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda gpu: gpu.matmul(random(2, 3), random(2, 3)), "cannot be multiplied"),
        (lambda gpu: gpu.matmul(random(3, 3)[::-1], random(3, 3)), "ascontiguousarray"),
        (lambda gpu: gpu.matmul(random(3, 3), random(3, 3, dtype=np.float32)), "f32"),
        (lambda gpu: gpu.reduce("argmin", random(3, 4).T), "ascontiguousarray"),
        (lambda gpu: gpu.reduce("sum", random(3, dtype=np.complex64)), "complex64"),
        (lambda gpu: gpu.reduce("mean", random(3)), "one of sum"),
        (lambda gpu: gpu.eigh(np.full((2, 2), np.nan)), "NaN"),
    ],
)
def test_bad_operands_are_refused(gpu, call, words):
    with pytest.raises(gpuq.Invalid, match=words):
        call(gpu)
