"""Kernels compiled by Triton, Numba and CuPy give, through gpuq, the bytes that they give at home.

Usage: test_frameworks.py BIN_DIRECTORY [unittest arguments]. Exits with 77 if any was skipped.
"""

import importlib
import json
import os
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

EXIT_SKIPPED = 77
BIN = Path(sys.argv.pop(1)).resolve()
sys.dont_write_bytecode = True


def needs(name):
    try:
        return importlib.import_module(name)
    except ImportError as error:
        raise unittest.SkipTest(f"{name} cannot be imported: {error}") from None


def setUpModule():
    directory = tempfile.TemporaryDirectory(prefix="gpuq-frameworks-")
    unittest.addModuleCleanup(directory.cleanup)
    os.chdir(directory.name)
    for name in ("CUPY_CACHE_DIR", "TRITON_CACHE_DIR", "XDG_CACHE_HOME", "GPUQ_SOCKET"):
        os.environ[name] = f"{directory.name}/{name.lower()}"

    daemon = subprocess.Popen(
        [BIN / "gpuqd", "--config", os.devnull, "--state-dir", f"{directory.name}/state"],
        stderr=subprocess.PIPE,
        text=True,
    )
    unittest.addModuleCleanup(daemon.communicate)
    unittest.addModuleCleanup(daemon.terminate)
    log = ""
    for line in daemon.stderr:
        if "listening on" in line:
            return
        log += line
    if "--simulate" in log:
        raise unittest.SkipTest(f"there is no GPU: {log.strip()}")
    raise RuntimeError(f"gpuqd did not start: {log}")


class Case(unittest.TestCase):
    def setUp(self):
        self.np = needs("numpy")
        self.random = self.np.random.default_rng(1)

    def gpuq(self, *words):
        ran = subprocess.run([BIN / "gpuq", *map(str, words), "--json"], capture_output=True)
        outcome = json.loads(ran.stdout)
        self.assertEqual(outcome["status"], "ok", outcome)
        return outcome

    def assert_gives(self, expected, module, *words, **inputs):
        """Runs, checks and times the launch, which writes y.npy."""
        for name, array in inputs.items():
            self.np.save(f"{name}.npy", array)
        for verb in (["run"], ["run", "--check"], ["bench", "--repeats", 3]):
            Path("y.npy").unlink(missing_ok=True)
            outcome = self.gpuq(*verb, module, *words)
            self.np.testing.assert_array_equal(self.np.load("y.npy"), expected, strict=True)
            if "--check" in verb:
                self.assertEqual(outcome["warnings"], [])


class Triton(Case):
    def setUp(self):
        super().setUp()
        self.torch = needs("torch")
        needs("triton")
        self.kernels = importlib.import_module("triton_kernels")

    def launch_of(self, compiled, grid):
        Path("triton.cubin").write_bytes(compiled.asm["cubin"])
        threads, shared = 32 * compiled.metadata.num_warps, compiled.metadata.shared
        return "triton.cubin", "--grid", grid, "--block", threads, "--shared", shared

    def test_softmax(self):
        x = self.torch.randn(300, 781, device="cuda")
        y = self.torch.empty_like(x)
        compiled = self.kernels.softmax[(300,)](y, x, 781, BLOCK=1024)
        self.torch.testing.assert_close(y, self.torch.softmax(x, 1))

        args = "out:y.npy:f32:300x781", "in:x.npy", "i32:781", "null", "null"
        self.assert_gives(y.cpu().numpy(), *self.launch_of(compiled, 300), *args, x=x.cpu().numpy())

    def operands(self):
        if self.torch.cuda.get_device_capability() < (9, 0):
            self.skipTest("tensor maps need a GPU of sm_90")
        a = self.torch.randn(512, 320, device="cuda", dtype=self.torch.float16)
        b = self.torch.randn(320, 384, device="cuda", dtype=self.torch.float16)
        return a, b, a.new_empty(512, 384)

    def assert_product(self, a, b, c, *words):
        self.torch.testing.assert_close(c, (a.float() @ b.float()).half(), rtol=2e-3, atol=1e-2)
        self.assert_gives(c.cpu().numpy(), *words, a=a.cpu().numpy(), b=b.cpu().numpy())

    def test_matmul_with_host_descriptors(self):
        describe = needs("triton.tools.tensor_descriptor").TensorDescriptor.from_tensor
        a, b, c = self.operands()
        compiled = self.kernels.matmul[(4, 3)](
            describe(a, [128, 64]), describe(b, [64, 128]), describe(c, [128, 128]), 320
        )

        args = ["--buffer=a=in:a.npy", "--buffer=b=in:b.npy", "--buffer=c=out:y.npy:f16:512x384"]
        for name, tensor, meta in zip(
            "abc", (a, b, c), compiled.metadata.tensordesc_meta, strict=True
        ):
            shape, box = ("x".join(map(str, sizes)) for sizes in (tensor.shape, meta["block_size"]))
            swizzle = ("none", 32, 64, 128)[meta["swizzle"]]
            args.append(f"tensormap:@{name}:f16:{shape}:{box}:swizzle={swizzle}:l2=128")
            args += [f"i32:{size}" for size in tensor.shape]
            args += [f"i64:{stride}" for stride in tensor.stride()]
        self.assert_product(
            a, b, c, *self.launch_of(compiled, "4,3"), *args, "i32:320", "null", "null"
        )

    def test_matmul_with_device_descriptors(self):
        a, b, c = self.operands()
        needs("triton").set_allocator(lambda size, *_: a.new_empty(size, dtype=self.torch.int8))
        compiled = self.kernels.matmul_from_pointers[(4, 3)](a, b, c, 512, 384, 320)

        args = "in:a.npy", "in:b.npy", "out:y.npy:f16:512x384", "i32:512", "i32:384", "i32:320"
        scratch = f"scratch:{4 * 3 * compiled.metadata.global_scratch_size}"
        self.assert_product(a, b, c, *self.launch_of(compiled, "4,3"), *args, scratch, "null")


class Numba(Case):
    @staticmethod
    def array_args(array, buffer):
        numbers = [f"i64:{number}" for number in (*array.shape, *array.strides)]
        return "null", "null", f"i64:{array.size}", f"i64:{array.itemsize}", buffer, *numbers

    def test_stencil(self):
        # NumPy 2.5 has dropped this alias, which Numba's CUDA target still looks up.
        vars(self.np).setdefault("row_stack", self.np.vstack)
        numba, cuda = needs("numba"), needs("numba.cuda")

        def blend(x, weight, y):
            i, j = cuda.grid(2)
            if i < x.shape[0] and j < x.shape[1]:
                y[i, j] = x[i, j] + weight * x[(i + 1) % x.shape[0], j - 1]

        x = self.random.random((100, 70), dtype="f4")
        y = cuda.device_array_like(x)
        cuda.jit(blend)[(7, 5), (16, 16)](cuda.to_device(x), self.np.float32(0.3), y)
        y = y.copy_to_host()
        self.np.testing.assert_allclose(y, x + 0.3 * self.np.roll(x, (-1, 1), (0, 1)), rtol=1e-6)

        matrix = numba.float32[:, ::1]
        ptx, _ = cuda.compile_ptx_for_current_device(blend, (matrix, numba.float32, matrix))
        Path("numba.ptx").write_text(ptx)
        args = (
            *self.array_args(x, "in:x.npy"),
            "f32:0.3",
            *self.array_args(y, "out:y.npy:f32:100x70"),
        )
        self.assert_gives(y, "numba.ptx", "--grid=7,5", "--block=16,16", *args, x=x)


class CuPy(Case):
    def test_raw_kernel(self):
        cupy = needs("cupy")
        source = """extern "C" __global__ void wave(int n, const float *x, float *y) {
            int i = blockIdx.x * blockDim.x + threadIdx.x;
            if (i < n) y[i] = sinf(x[i]) * x[i] + 1;
        }"""
        x = self.random.random(5000, dtype="f4")
        y = cupy.empty(5000, "f4")
        cupy.RawKernel(source, "wave")((20,), (256,), (cupy.int32(5000), cupy.asarray(x), y))
        self.np.testing.assert_allclose(y.get(), self.np.sin(x) * x + 1, rtol=1e-6)

        Path("wave.cu").write_text(source)
        args = "i32:5000", "in:x.npy", "out:y.npy:f32:5000"
        self.assert_gives(
            y.get(), "wave.cu", "--nvrtc=-ftz=true", "--grid=20", "--block=256", *args, x=x
        )

    def test_generated_kernel(self):
        cupy = needs("cupy")
        x = self.random.random(5000, dtype="f4")
        kernel = cupy.ElementwiseKernel("T x, T a", "T y", "y = exp(a * x)", "scaled_exp")
        y = kernel(cupy.asarray(x), cupy.float32(1.5)).get()
        self.np.testing.assert_allclose(y, self.np.exp(1.5 * x), rtol=1e-6)

        cached = (path.read_bytes() for path in Path(os.environ["CUPY_CACHE_DIR"]).glob("*.cubin"))
        image = next(image for image in cached if b"scaled_exp" in image)
        Path("cupy.cubin").write_bytes(image[image.index(b"\x7fELF") :] + b"\0")
        vector = "struct:{},i64:5000,i64:5000,i64:4"
        indexer = "struct:i64:5000,i64:5000,i64:0"
        args = vector.format("in:x.npy"), "f32:1.5", vector.format("out:y.npy:f32:5000"), indexer
        self.assert_gives(y, "cupy.cubin", "--grid=40", "--block=128", *args, x=x)


if __name__ == "__main__":
    sys.path.insert(0, str(Path(__file__).resolve().parent))
    result = unittest.main(exit=False, verbosity=2).result
    sys.exit(1 if not result.wasSuccessful() else EXIT_SKIPPED if result.skipped else 0)
