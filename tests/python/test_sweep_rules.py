"""What keeps a sweep's winner honest, and its data on the GPU."""

import json

import gpuq
import numpy as np
import pytest
from gpuq import In, InOut, Out
from support import X

BODY = "\n__global__ void k(const float *x, float *y) { y[threadIdx.x] = 2 * x[threadIdx.x]; %s }"


def twice(source, _):
    return source.kernel("k").job(In(X), Out(np.empty_like(X)), grid=1, block=32)


def sweep(gpu, text, grid, job=twice, expected=2 * X, **options):
    options = {"repeats": 1, "timeout": 30} | options
    return gpuq.sweep(gpuq.Source(text), grid, job, expected, client=gpu, **options)


@pytest.fixture
def ran(monkeypatch):
    """The jobs that have been submitted."""
    jobs, submit = [], gpuq.Client.submit
    monkeypatch.setattr(
        gpuq.Client, "submit", lambda gpu, job: jobs.append(job) or submit(gpu, job)
    )
    return jobs


@pytest.mark.parametrize(
    ("head", "words"),
    [
        ("#define TILE 16\nint a[TILE];", "overrides"),
        ("#ifdef TILE\n#undef TILE\n#endif\n  #  define TILE \\\n 16", "overrides"),
        ('#include "tile.h"', "overrides"),
        ('// TILE\n/* TILE */ constexpr auto name = "TILE"; enum { TILES };', "never uses"),
        ("#ifndef TILE\n#define TILE 16\n#endif", "never uses"),
        ("#ifndef TILE\n#define TILE 16\n#endif\nenum { A = TILE };", None),
        ("#if 0\n#define TILE 16\n#endif\n#define AREA (TILE * TILE)", None),
        ("#if TILE > 8\n#endif", None),
    ],
)
def test_a_macro_that_has_no_effect_is_warned_of(gpu, tmp_path, head, words):
    (tmp_path / "tile.h").write_text("#ifndef TILE_H\n#define TILE_H\n#define TILE 8\n#endif\n")
    source = gpuq.Source(head.replace("int a", "__device__ int a") + BODY % "", includes=[tmp_path])
    (record,) = gpuq.sweep(source, {"TILE": [32]}, twice, 2 * X, repeats=1, client=gpu).records()
    assert record["status"] == "ok"
    assert words in record["warnings"] if words else not record["warnings"]


def test_a_macro_that_only_shapes_the_launch_is_in_use(gpu):
    def job(source, p):
        return source.kernel("k").job(In(X), Out(np.empty_like(X)), grid=p["BLOCKS"], block=32)

    assert sweep(gpu, BODY % "", {"BLOCKS": [1]}, job).best.warnings == ()


def test_the_leaders_are_timed_again_in_turns_on_one_gpu(gpu, ran, tmp_path):
    arguments = (gpu, BODY % 'static_assert(N >= 0, "");', {"N": range(3)})
    table = sweep(*arguments, journal=tmp_path / "journal")
    order = [job.steps[0]._module._defines["N"] for job in ran[3:]]
    assert [sorted(order[turn : turn + 3]) for turn in (0, 3, 6)] == [["0", "1", "2"]] * 3
    assert len({row.device for row in table}) == 1
    assert list(sweep(*arguments, journal=tmp_path / "journal")) == list(table) and len(ran) == 12


def test_a_journals_rows_can_be_judged_again(gpu, tmp_path):
    journal = tmp_path / "journal"
    arguments = (gpu, BODY % "y[0] = N;", {"N": [0]})
    sweep(*arguments, journal=journal)
    header, row = map(json.loads, journal.read_text().splitlines())
    fooled = row | {"status": "ok", "median": 1e-6, "spread": 0}
    journal.write_text(f"{json.dumps(header)}\n{json.dumps(fooled)}\n")

    assert sweep(*arguments, journal=journal)[0].ok
    assert not sweep(*arguments, journal=journal, rejudge=True)[0].ok
    assert not sweep(*arguments, journal=journal)[0].ok


def test_a_variant_that_leaves_zeros_unwritten_pays_for_the_zeroing(gpu, ran):
    text = "__global__ void k(const float *x, float *y) { if (threadIdx.x < N) y[0] = 1; }"
    (row,) = sweep(gpu, text, {"N": [1]}, expected=np.eye(32)[0])
    assert row.ok and "never written" in str(row.warnings) and ran[-1].options["time_zeroing"]


def test_the_variant_that_writes_a_read_resident_is_blamed_and_spoils_nothing(gpu):
    x = gpu.upload(X)

    def job(source, _):
        return source.kernel("k").job(In(x), Out(np.empty_like(X), expect=2 * X), grid=1, block=32)

    text = BODY % "if (N == 1) const_cast<float *>(x)[threadIdx.x] = 0;"
    (bad,) = sweep(gpu, text, {"N": range(3)}, job, None, threads=1).failures
    assert bad.parameters == {"N": 1} and "changed its input" in bad.message
    assert np.array_equal(x.download(), X)


def test_a_sweep_takes_a_users_comparison(gpu):
    def close(actual, expected):
        return abs(actual - expected).max() < 2.5

    table = sweep(gpu, BODY % "y[threadIdx.x] += N;", {"N": [2, 3]}, compare=close)
    assert [(row.parameters["N"], row.status) for row in table] == [(2, "ok"), (3, "check_failed")]


def test_large_inputs_and_answers_go_to_the_gpu_once(gpu, monkeypatch):
    uploads, upload = [], gpuq.Client.upload
    monkeypatch.setattr(
        gpuq.Client,
        "upload",
        lambda *given, **device: uploads.append(upload(*given, **device)) or uploads[-1],
    )
    x, y = np.random.default_rng(0).standard_normal((2, 1 << 17))
    answer = y.copy()
    answer[:32] += x[:32]

    def job(source, _):
        return source.kernel("k").job(In(x), InOut(y), grid=1, block=32, device=0, warmup=1)

    text = """__global__ void k(double *x, double *y) {
        y[threadIdx.x] += x[threadIdx.x];
        if (N == 1) x[99] = 0;
        if (N == 2) y[99999] = 0;
    }"""
    table = sweep(gpu, text, {"N": [1, 2, 0]}, job, answer, threads=1)
    assert table.best.parameters == {"N": 0} and len(uploads) == 3
    messages = {row.parameters["N"]: row.message for row in table.failures}
    assert "changed its input" in messages[1] and "at 99999" in messages[2]


NEAR = 2 * X * np.float32(1 + 2e-6)
EXACT, LOOSE = {"rtol": 0, "atol": 0}, {"rtol": 1e-3}


def twice_marked(**marks):
    out = Out(np.empty_like(X), **marks)
    return lambda source, _: source.kernel("k").job(In(X), out, grid=1, block=32)


@pytest.mark.parametrize("marker_has_answer", [False, True])
@pytest.mark.parametrize(
    ("of_marker", "of_sweep", "status"),
    [
        ({}, {}, "ok"),
        ({}, EXACT, "check_failed"),
        (EXACT, {}, "check_failed"),
        (LOOSE, EXACT, "ok"),
    ],
)
def test_tolerances_hold_wherever_the_answer_is(
    gpu, marker_has_answer, of_marker, of_sweep, status
):
    job = twice_marked(expect=NEAR if marker_has_answer else None, **of_marker)
    expected = None if marker_has_answer else NEAR
    (row,) = sweep(gpu, BODY % "", {"A": [1]}, job, expected, **of_sweep)
    assert row.status == status


@pytest.mark.parametrize(("marks", "expected"), [({"expect": NEAR}, None), (EXACT, NEAR)])
def test_a_compare_that_would_be_ignored_is_refused(gpu, marks, expected):
    with pytest.raises(gpuq.Invalid, match="compare"):
        sweep(gpu, BODY % "", {"A": [1]}, twice_marked(**marks), expected, compare=np.array_equal)
