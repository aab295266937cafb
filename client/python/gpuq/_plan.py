"""From a sweep's variant to its job, and from that job's end to its row."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ._buffers import Array, Buffer, InOut, Out
from ._builtins import _Builtin
from ._errors import Invalid
from ._expectation import CompareFunction, Comparison, Expectation, expectation_for, takes_tolerance
from ._job import Job, JobOptions
from ._judge import Run, has_answer, judge_case, timing_of
from ._macros import Macros, WatchedParameters
from ._modules import Source
from ._table import Row
from ._verdict import Verdict

Parameters = dict[str, Any]
_TURNS = 3
_UNWRITTEN = "part of the output that is "  # as in protocol/poison.h


@dataclasses.dataclass(frozen=True)
class Plan:
    """What all variants share. It is sent once to each Dask worker."""

    source: Source
    make_job: Callable[[Source, Parameters], Job]
    expected: tuple[Array | None, ...] | None
    rtol: float | None
    atol: float | None
    equal_nan: bool
    compare: CompareFunction | None
    options: JobOptions
    # The answers as the outputs hold them, by the answer's id, and the output's type, shape and
    # tolerances.
    _converted: dict[Any, Expectation] = dataclasses.field(default_factory=dict)

    @functools.cached_property
    def _macros(self) -> Macros | None:
        return Macros(self.source) if isinstance(self.source, Source) else None

    def job(self, parameters: Parameters, given: Parameters | None = None) -> Job:
        """Variants run side by side, so each gets arrays of its own for its outputs."""
        given = dict(parameters) if given is None else given
        job = self.make_job(self.source.define(**parameters), given)
        if not isinstance(job, Job):
            raise TypeError(f"a sweep's function must return a Job, not {type(job).__name__}")
        buffers = job._buffers()
        views = [view for step in job.steps if isinstance(step, _Builtin) for view in step._views]
        if any(isinstance(buffer, InOut) and buffer._resident for buffer in buffers):
            raise Invalid("a sweep's variants must not write a resident, which they would share")
        if any(view.written and not isinstance(view.place, Buffer) for view in views):
            raise Invalid("in a sweep, mark a built-in's output as Out or Scratch")
        outputs = [buffer for buffer in buffers if buffer._destination is not None]
        answers = self.expected or (None,) * len(outputs)
        if len(outputs) != len(answers):
            raise Invalid(
                f"the job has {len(outputs)} arrays marked Out or InOut, but {len(answers)} "
                "are expected; give a tuple with an array, or None, for each"
            )
        options = self.options | job.options
        if not (options["check"] and options["bench"]):
            raise Invalid("a sweep checks and times every variant, so its jobs cannot decline that")
        own = dict(zip(outputs, map(self._own_output, outputs, answers), strict=True))
        used = [each._comparison.function for each in own.values() if each._comparison]
        if self.compare and self.compare not in used:
            raise Invalid("every output has its own `expect`, so give `compare` to the markers")
        job = job._with_markers(own).replace(**options)
        if not has_answer(job):
            raise Invalid(
                "a sweep needs the right answer, or a variant that does nothing would win"
            )
        return job

    def _own_output(self, buffer: Buffer, expected: Array | None) -> Buffer:
        assert buffer._destination is not None
        to = np.empty(buffer._destination.shape, buffer._destination.dtype)
        own = Out(to) if buffer._source is None else InOut(buffer._source, to)
        own._special = True
        if buffer._expectation or buffer._comparison:
            if expected is not None:
                raise Invalid("an output has its own `expect`, so give the sweep None for it")
            own._comparison = buffer._comparison
            if given := buffer._expectation:
                tolerances = self._tolerances(to, given.rtol, given.atol, given.equal_nan)
                own._expectation = Expectation(given.dtype, given.values, *tolerances)
        elif self.compare and (expected is not None or self.expected is None):
            if buffer._tolerances != Buffer._tolerances:
                raise Invalid("the sweep's compare takes the place of an output's tolerances")
            own._comparison = Comparison(self.compare, expected)
        elif expected is not None:
            own._expectation = self._expectation(to, expected, *buffer._tolerances)
        return own

    def _tolerances(
        self, output: Array, rtol: float | None, atol: float | None, equal_nan: bool
    ) -> tuple[float | None, float | None, bool]:
        """An output's own come before the sweep's."""
        if takes_tolerance(output):
            rtol, atol = self.rtol if rtol is None else rtol, self.atol if atol is None else atol
        return rtol, atol, equal_nan or self.equal_nan

    def _expectation(
        self,
        output: Array,
        expected: Array,
        rtol: float | None,
        atol: float | None,
        equal_nan: bool,
    ) -> Expectation:
        tolerances = self._tolerances(output, rtol, atol, equal_nan)
        key = (id(expected), output.dtype, output.shape, tolerances)
        if key not in self._converted:
            made = expectation_for(output, expected, *tolerances, copy=False)
            self._converted.setdefault(key, made)
        return self._converted[key]

    def _verdict(self, run: Run, job: Job) -> Verdict:
        """A variant must not win by leaving its zeros to the untimed zeroing."""
        verdict = judge_case(run, job)
        if verdict.ok and any(warning.startswith(_UNWRITTEN) for warning in verdict.warnings):
            return judge_case(run, job.replace(time_zeroing=True))
        return verdict

    def judge(self, run: Run, parameters: Parameters) -> Row:
        """Raises only what is wrong with the sweep or the machine, and not with the variant."""
        given = WatchedParameters(parameters)
        verdict = self._verdict(run, self.job(parameters, given))
        idle = self._macros.warnings(parameters, given.read) if self._macros else ()
        return _row(parameters, verdict, (*idle, *verdict.warnings))

    def time_in_turns(self, run: Run, rows: Sequence[Row]) -> list[Row]:
        """Times variants again on one GPU, in turns, so that a drift of its clock favours none."""
        jobs = [self.job(row.parameters) for row in rows]
        again = list(rows)
        samples: list[list[float]] = [[] for _ in rows]
        device = None
        for turn in range(_TURNS * len(rows)):
            index = (turn + turn // len(rows)) % len(rows)
            job = jobs[index]
            if not again[index].ok:
                continue
            if device and job.options.get("device") is None and not job._residents():
                job = job.replace(device=device)
            verdict = self._verdict(run, job)
            device = device or verdict.device
            if verdict.timing:
                samples[index] += verdict.timing.samples
                verdict = dataclasses.replace(verdict, timing=timing_of(samples[index]))
            warnings = tuple(dict.fromkeys((*again[index].warnings, *verdict.warnings)))
            again[index] = _row(rows[index].parameters, verdict, warnings)
        return again


def _row(parameters: Parameters, verdict: Verdict, warnings: tuple[str, ...]) -> Row:
    timing = verdict.timing
    median, spread = (timing.median, timing.spread) if timing else (None, None)
    return Row(
        parameters, verdict.status, verdict.message, median, spread, verdict.device, verdict.log,
        warnings,
    )  # fmt: skip
