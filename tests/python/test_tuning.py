"""check, bench and sweep."""

import csv
import os
import signal

import gpuq
import numpy as np
import pytest
from gpuq import In, InOut, Out
from support import (
    BROKEN,
    CRASHES,
    FILL,
    HANGS,
    IDLE,
    NONE,
    OVERRUNS,
    PATIENCE_S,
    VARIANTS,
    WRONG,
    X,
    fill,
    jobs,
    nap,
    start_script,
    twice,
    wait_until_running,
)


def variant(flaw, y):
    kernel = VARIANTS.define(FLAW=flaw, UNROLL=1).kernel("twice")
    return kernel.job(In(X), y, grid=1, block=32)


def test_check_finds_overruns_and_unwritten_outputs(gpu):
    assert gpu.check(fill(np.empty(4, np.int32), 1)).warnings == ()
    assert "never" in gpu.check(variant(IDLE, Out(X.copy()))).warnings[0]
    with pytest.raises(gpuq.Fault, match="argument 1"):
        gpu.check(variant(OVERRUNS, Out(X.copy())))


def test_outputs_are_compared_under_a_tolerance(gpu):
    gpu.run(variant(WRONG, Out(X.copy(), expect=2 * X, rtol=0.01)))
    with pytest.raises(gpuq.CheckFailed):
        gpu.run(variant(WRONG, Out(X.copy(), expect=2 * X)))
    with pytest.raises(gpuq.CheckFailed):
        gpu.submit(variant(IDLE, Out(X.copy(), expect=X * 1e-7))).result()
    with pytest.raises(gpuq.CheckFailed):
        gpu.run(variant(NONE, Out(np.empty(128, np.uint8), expect=X.view(np.uint8))))
    with pytest.raises(gpuq.CheckFailed):
        gpu.run(variant(NONE, InOut(y := X.copy(), expect=y)))


@pytest.mark.parametrize(
    ("dtype", "options", "words"),
    [
        (np.float32, {"expect": [1, 2]}, "shape"),
        (np.int32, {"expect": [1.5]}, "do not fit"),
        (np.uint8, {"expect": [256]}, "do not fit"),
        (np.float16, {"expect": [1e6]}, "do not fit"),
        (np.float16, {"expect": [10**6]}, "do not fit"),
        (np.complex64, {"expect": [1e300j]}, "do not fit"),
        (np.float32, {"expect": [1j]}, "complex"),
        (np.int32, {"expect": [1], "rtol": 0.1}, "exactly"),
        (np.float32, {"expect": [1], "atol": np.nan}, "finite"),
    ],
)
def test_an_expectation_that_would_pass_a_wrong_answer_is_refused(dtype, options, words):
    with pytest.raises(gpuq.Invalid, match=words):
        Out(np.empty(1, dtype), **options)


@pytest.mark.parametrize(
    ("actual", "expected", "matches"),
    [
        (np.float32([np.nan]), [np.nan], False),
        (np.float32([np.nan]), [1], False),
        (np.float32([np.inf]), [np.inf], True),
        (np.float32([1e38]), [np.inf], False),
        (np.float32([[1, 2], [3, 4]]), np.array([[1, 3], [2, 4]], ">f8").T, True),
        (np.complex64([1 + 2j]), [1.00001 + 2j], True),
        (np.complex64([1 + 2j]), [1 - 2j], False),
        (np.int64([2**60]), [2**60 + 1], False),
        (np.array(3, np.uint8), 3, True),
    ],
)
def test_what_matches_an_expectation(gpu, actual, expected, matches):
    job = gpuq.Job(gpuq.Copy(Out(np.empty_like(actual), expect=expected), In(actual)))
    assert type(gpu.submit(job).exception()) is (type(None) if matches else gpuq.CheckFailed)


def test_a_job_cannot_overwrite_what_is_expected_of_it(gpu):
    answer, wrong = X.copy(), In(X + 1)
    steps = gpuq.Copy(Out(X.copy(), expect=answer), wrong), gpuq.Copy(Out(answer), wrong)
    with pytest.raises(gpuq.CheckFailed):
        gpu.run(gpuq.Job(*steps))


def test_bench_returns_every_sample_and_the_outputs_of_one_run(gpu):
    y = X.copy()
    timing = gpu.bench(variant(NONE, InOut(y)), 7, warmup=1)
    assert len(timing.samples) == 7 and timing.median == sorted(timing.samples)[3] > 0
    assert np.array_equal(y, 3 * X)


def test_a_sweep_names_each_bad_variant(gpu, tmp_path, capsys):
    grid = {"FLAW": range(7), "UNROLL": np.array([1, 2])}
    options = {"timeout": 1, "repeats": 2, "client": gpu, "progress": True}
    table = gpuq.sweep(
        VARIANTS, grid, twice, 2 * X, where=lambda p: p["UNROLL"] == 1 or not p["FLAW"], **options
    )
    assert {row.parameters["FLAW"]: row.status for row in table.failures} == {
        CRASHES: "fault",
        HANGS: "timeout",
        WRONG: "check_failed",
        OVERRUNS: "fault",
        IDLE: "check_failed",
        BROKEN: "compile_error",
    }
    assert len(table) == 8 and table.best is table[0] and 0 < table[0].median <= table[1].median
    assert all(row.median is None for row in table.failures)
    assert "this variant is broken" in next(r.message for r in table if r.status == "compile_error")
    assert "2 ok" in str(table) and "timeout" in str(table)
    assert "8/8" in capsys.readouterr().err
    table.to_csv(tmp_path / "table.csv")
    assert len(list(csv.DictReader((tmp_path / "table.csv").read_text().splitlines()))) == 8


def test_variants_do_not_write_the_callers_arrays(gpu):
    y = X.copy()

    def job(source, _):
        return source.kernel("twice").job(In(X), InOut(y), grid=1, block=32)

    table = gpuq.sweep(VARIANTS, {"FLAW": [NONE], "UNROLL": range(3)}, job, 3 * X, client=gpu)
    assert not table.failures and np.array_equal(y, X)


def with_second_output(marker):
    """A job function, whose jobs also fill that output with 1,000."""

    def job(source, parameters):
        second = FILL.launch(marker, np.int32(1000), grid=1, block=1)
        return gpuq.Job(*twice(source, parameters).steps, second)

    return job


@pytest.mark.parametrize(("answer", "status"), [(1000, "ok"), (1001, "check_failed")])
def test_a_sweeps_tolerance_spares_integers_and_a_markers_expectation_holds(gpu, answer, status):
    grid, y = {"FLAW": [WRONG], "UNROLL": [1]}, np.empty(1, np.int32)
    for marker, expected in (Out(y), [answer]), (Out(y, expect=[answer]), None):
        job = with_second_output(marker)
        (row,) = gpuq.sweep(VARIANTS, grid, job, (2 * X, expected), rtol=0.01, client=gpu)
        assert row.status == status


def test_a_variant_with_an_impossible_grid_is_a_row(gpu):
    def job(source, p):
        return source.kernel("twice").job(In(X), Out(X.copy()), grid=p["UNROLL"], block=32)

    table = gpuq.sweep(VARIANTS, {"FLAW": [NONE], "UNROLL": [1, -1, 2**32]}, job, 2 * X, client=gpu)
    assert [row.status for row in table] == ["ok", "invalid", "invalid"]


def test_a_variants_built_in_may_read_a_resident_but_not_write_one(gpu):
    resident, grid = gpu.upload(2 * X), {"FLAW": [NONE, WRONG], "UNROLL": [1]}

    def reading(source, p):
        y = Out(X.copy())
        launch = source.kernel("twice").launch(In(X), y, grid=1, block=32)
        return gpuq.Job(launch, gpuq.Compare(y, resident))

    def writing(source, p):
        return gpuq.Job(*twice(source, p).steps, gpuq.Reduce("sum", X, out=resident))

    table = gpuq.sweep(VARIANTS, grid, reading, 2 * X, rtol=0.1, client=gpu)
    assert [row.status for row in table] == ["ok", "check_failed"]
    with pytest.raises(gpuq.Invalid, match="built-in's output"):
        gpuq.sweep(VARIANTS, grid, writing, 2 * X, client=gpu)


def test_a_sweep_refuses_what_would_mislead(gpu):
    grid = {"FLAW": [WRONG], "UNROLL": [1]}
    with pytest.raises(gpuq.Invalid, match="right answer"):
        gpuq.sweep(VARIANTS, grid, twice, None, client=gpu)
    with pytest.raises(gpuq.Invalid, match="2 are expected"):
        gpuq.sweep(VARIANTS, grid, twice, (X, X), client=gpu)
    with pytest.raises(gpuq.Invalid, match="cannot decline"):
        gpuq.sweep(VARIANTS, grid, lambda *a: twice(*a).replace(bench=0), 2 * X, client=gpu)
    with pytest.raises(gpuq.Invalid, match="column called spread"):
        gpuq.sweep(VARIANTS, grid | {"spread": [1]}, twice, 2 * X, client=gpu)
    with pytest.raises(gpuq.Invalid, match="its own `expect`"):
        job = with_second_output(Out(np.empty(1, np.int32), expect=[1]))
        gpuq.sweep(VARIANTS, grid, job, (2 * X, [1000]), client=gpu)
    with pytest.raises(gpuq.CheckFailed, match="no variant is ok"):
        _ = gpuq.sweep(VARIANTS, grid, twice, 2 * X, client=gpu).best


def test_ctrl_c_stops_a_sweep_and_keeps_no_cancelled_row(daemon, gpu, tmp_path):
    script = f"""
        grid = {{"FLAW": [HANGS], "UNROLL": range(1000)}}
        try:
            gpuq.sweep(VARIANTS, grid, twice, X, timeout=60, journal={str(tmp_path / "j")!r})
        except KeyboardInterrupt:
            print("interrupted")
        """
    with start_script(script, daemon.socket) as process:
        wait_until_running(gpu)
        process.send_signal(signal.SIGINT)
        assert process.communicate(timeout=PATIENCE_S) == ("interrupted\n", "")
    assert jobs(gpu) == []
    assert "cancelled" not in (tmp_path / "j").read_text()


def test_ctrl_c_at_any_line_of_a_sweeps_wait_lets_the_program_exit(daemon):
    script = """
        import itertools, threading, types
        from gpuq._sweep import _judge_here

        def is_interrupted(line):
            lines, interrupted = itertools.count(), threading.Event()
            plan = types.SimpleNamespace(judge=lambda *_: interrupted.wait(0.005))

            def trace(frame, *_):
                # A tracer can raise where no signal can, which `threading` does not survive.
                if frame.f_code.co_filename != threading.__file__ and next(lines) == line:
                    raise KeyboardInterrupt
                return trace

            judged = _judge_here(None, plan, [{}] * 4, 2)
            try:
                sys.settrace(trace)
                next(judged)
            except KeyboardInterrupt:
                return True
            finally:
                sys.settrace(None)
                interrupted.set()
                judged.close()
            return False

        print(sum(map(is_interrupted, range(500))))
        """
    with start_script(script, daemon.socket) as process:
        try:
            printed, errors = process.communicate(timeout=PATIENCE_S)
        finally:
            process.kill()
    assert process.returncode == 0, errors
    assert int(printed) > 10


@pytest.mark.parametrize("call", ["next(_judge_here(None, plan, [{}], 1))", "interruptibly(stay)"])
def test_ctrl_c_that_does_not_break_the_wait_is_seen(daemon, call):
    """A signal to another thread is noted like one that comes just before the wait begins."""
    script = f"""
        import signal, threading, types
        from gpuq._sweep import _judge_here
        from gpuq._waiting import interruptibly

        def stay(*_):
            time.sleep(0.2)
            signal.pthread_kill(threading.get_ident(), signal.SIGINT)
            time.sleep(10 * PATIENCE_S)

        plan = types.SimpleNamespace(judge=stay)
        try:
            {call}
        except KeyboardInterrupt:
            print("interrupted")
        """
    with start_script(script, daemon.socket) as process:
        try:
            assert process.communicate(timeout=PATIENCE_S) == ("interrupted\n", "")
        finally:
            process.kill()


def test_ctrl_c_does_not_wait_for_a_compilation(daemon, tmp_path):
    os.mkfifo(header := tmp_path / "endless.h")
    script = f"""
        try:
            gpuq.sweep(gpuq.Source('#include "{header}"'), {{"N": [1]}}, twice, X)
        except KeyboardInterrupt:
            print("interrupted")
        """
    with start_script(script, daemon.socket) as process, header.open("w"):
        process.send_signal(signal.SIGINT)
        assert process.communicate(timeout=PATIENCE_S) == ("interrupted\n", "")


def test_a_compilation_that_never_ends_costs_its_variant(gpu, tmp_path):
    os.mkfifo(header := tmp_path / "endless.h")
    source = gpuq.Source(f'#include "{header}"', compile_timeout=0.2)
    journal = tmp_path / "journal"
    table = gpuq.sweep(source, {"N": [1, 2]}, twice, X, client=gpu, journal=journal)

    assert [row.status for row in table] == ["compile_error"] * 2
    assert all("compile_timeout of 0.2 s" in row.message for row in table)
    assert "compile_error" not in journal.read_text()
    gpu.run(variant(NONE, Out(X.copy(), expect=2 * X)))
    with pytest.raises(gpuq.Invalid, match="compile_timeout"):
        gpuq.Source("", compile_timeout=0)


def test_a_checked_jobs_time_is_that_of_all_its_runs(gpu):
    zeros = fill(np.empty(4, np.int32), 0)
    assert gpu.check(gpuq.Job(*nap(0.02).steps, *zeros.steps)).times.run >= 0.02
