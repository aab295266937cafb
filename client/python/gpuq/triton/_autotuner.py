"""`autotune`, which takes the place of Triton's."""

from __future__ import annotations

import contextlib
import dataclasses
import inspect
import math
import os
import threading
import time
import warnings
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import triton

from .._client import Client, connect
from .._errors import CheckFailed, CompileError, Invalid
from .._table import Row, Table, one_line
from ._agreement import Tolerance, least_rtol
from ._calls import Call, name_arguments, unwrap_function
from ._compiling import Helpers, current_target, identity
from ._contest import Contest, Entry
from ._memory import Span
from ._trials import Hook, Hooks, Trials, zero
from ._winners import Winners

# They change how Triton launches, and are no arguments of the kernel.
_LAUNCH_KEYWORDS = ("grid", "warmup")
_DISTURBED = "times may be too long"  # how the daemon says that a job was not alone on the GPU


@dataclasses.dataclass(frozen=True)
class _Options:
    reference: Hook | None
    rtol: float | None
    atol: float | None
    ignore: tuple[str, ...]
    timeout: float
    compile_timeout: float
    client: Client | None

    def __post_init__(self) -> None:
        if not all(bound is None or 0 <= bound < math.inf for bound in (self.rtol, self.atol)):
            raise Invalid(f"tolerances are finite, and 0 or more; got {self.rtol}, {self.atol}")
        if not (self.timeout > 0 and self.compile_timeout > 0):
            raise Invalid("timeout and compile_timeout are numbers of seconds above 0")
        if self.reference is not None and not callable(self.reference):
            raise TypeError("the reference is a function of the kernel's arguments, by name")


def _choose_gpu(client: Client, spans: list[Span], target: Any) -> str:
    """The tensors' own GPU, or else one of the kind that the kernel is compiled for."""
    own = {span.library.gpu(span.extents[0].tensor) for span in spans} - {None}
    if own and client.simulated:
        raise Invalid("the daemon's GPUs are simulated, so it cannot time kernels for a real one")
    alike = [
        device.uuid
        for device in client.devices
        if device.allowed and (device.sm == target.arch or client.simulated)
    ]
    if not alike:
        raise Invalid(f"the client has no GPU of the kind that Triton compiles for, {target}")
    return next((uuid for uuid in alike if uuid in own), alike[0])


def _describe(config: Any, row: Row) -> str:
    settings = ", ".join(f"{name}={value}" for name, value in config.all_kwargs().items())
    return f"\n  {settings}: {row.status}: {one_line(row.message, 400)}"


class Autotuner(triton.runtime.Autotuner):  # type: ignore[misc]
    """What `autotune` returns. Beside Triton's attributes, `table` has the latest tuning's rows."""

    def __init__(self, function: Any, options: _Options, **kwargs: Any) -> None:
        self._jitted = unwrap_function(function)[0]
        super().__init__(function, function.arg_names, **kwargs)
        if unknown := {*options.ignore, *self.reset_to_zero} - {*self.arg_names}:
            raise Invalid(f"{self._jitted.__name__} has no parameter {min(unknown)}")
        self.table = Table([])
        self._options = options
        self._names = frozenset(self.arg_names)
        self._tuning = threading.RLock()
        self._hooks = Hooks(
            () if self.user_defined_pre_hook else self.reset_to_zero,
            self.pre_hook if self.user_defined_pre_hook else None,
            self.post_hook if self.user_defined_post_hook else None,
        )

    def run(self, *args: Any, **kwargs: Any) -> Any:
        named = dict(zip(self.arg_names, args, strict=False), **kwargs)
        values = [named[name] for name in self.keys if name in named]
        dtypes = [
            str(v.dtype) for k, v in named.items() if hasattr(v, "dtype") and k in self._names
        ]
        key = (*values, *dtypes)
        config = self.best_config = self.cache.get(key) or self._choose(key, args, kwargs)
        settings = config.all_kwargs()
        if config.pre_hook is not None:
            config.pre_hook(named | settings)
        return self.fn.run(*args, **kwargs, **settings)

    def _choose(self, key: tuple[Any, ...], args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        with self._tuning:
            if key not in self.cache:
                self.nargs: Any = name_arguments(self, args)  # Triton's own methods read it
                try:
                    configs = self.prune_configs(kwargs)
                    given = {name: kwargs[name] for name in kwargs if name not in _LAUNCH_KEYWORDS}
                    named = name_arguments(self, args, given)
                    if all(self._launches_nothing(c, named, kwargs["grid"]) for c in configs):
                        return configs[0]
                    self.cache[key] = self._tune(configs, key, named, args, kwargs)
                finally:
                    self.nargs = None
            return self.cache[key]

    def _launches_nothing(self, config: Any, named: dict[str, Any], grid: Any) -> bool:
        """Triton skips an empty grid, which says nothing of the configurations."""
        arguments = name_arguments(self, (), named, config.all_kwargs())
        return 0 in Call.of(self.fn, arguments, grid).grid

    def _tune(
        self,
        configs: list[Any],
        key: object,
        named: dict[str, Any],
        args: Sequence[Any],
        kwargs: dict[str, Any],
    ) -> Any:
        started = time.perf_counter()
        target = current_target()

        grid = kwargs["grid"]
        call = (key, grid if callable(grid) else None)
        winners = self._winners(configs, call, named, target) if self.cache_results else None
        if not (rows := winners and winners.load()):
            rows = self._try_all(configs, Trials(self.fn, named, grid, self._hooks), target)
            if self._do_bench is not None:
                rows = [
                    self._time_here(*pair, args, kwargs) for pair in zip(configs, rows, strict=True)
                ]
            was_disturbed = any(_DISTURBED in said for row in rows for said in row.warnings)
            if winners and not was_disturbed:
                winners.store(rows)
        best = self._report(configs, rows, key, time.perf_counter() - started)

        # Triton's tuner leaves them so, for the launch that follows.
        zero(named, self._hooks.reset_to_zero)
        if self._hooks.before:
            self._hooks.before(named | kwargs | best.all_kwargs(), reset_only=True)
        return best

    def _winners(
        self, configs: list[Any], call: object, named: dict[str, Any], target: Any
    ) -> Winners:
        constants = {p.name: named.get(p.name) for p in self._jitted.params if p.is_constexpr}
        options = {name: value for name, value in named.items() if name not in self._names}
        heuristics = unwrap_function(self.fn)[1]
        rules = vars(self._options) | {"client": None}
        hooks = [self._hooks.reset_to_zero, self._hooks.before, self._do_bench]
        kernel = identity(self._jitted, target)
        return Winners(configs, kernel, call, constants, options, heuristics, rules, hooks)

    def _try_all(self, configs: list[Any], trials: Trials, target: Any) -> list[Row]:
        options = self._options
        with contextlib.ExitStack() as stack:
            pool = stack.enter_context(ThreadPoolExecutor(len(os.sched_getaffinity(0)) + 1))
            # It may have to start a daemon, which takes as long as compiling.
            connecting = pool.submit(lambda: options.client or connect())
            # After an exception, the helpers are stopped before the pool is waited for.
            helpers = stack.enter_context(Helpers(target, options.compile_timeout))
            compiling = trials.compile(configs, helpers, pool)
            entries = list(map(Entry.of, configs, compiling))
            if not any(entry.compiled for entry in entries):
                raise CompileError(
                    f"no configuration of {self._jitted.__name__} compiles",
                    entries[0].log or entries[0].message,
                )

            client = options.client or stack.enter_context(connecting.result())
            multiplies = any(e.compiled.multiplies_matrices for e in entries if e.compiled)
            floor = least_rtol(trials.spans, multiplies)
            tolerance = Tolerance(options.rtol, options.atol, floor, frozenset(options.ignore))
            reference = trials.reference(options.reference) if options.reference else None
            contest = Contest(trials, entries, tolerance, reference)
            gpu = _choose_gpu(client, trials.spans, target)
            contest.hold(client, gpu, options.timeout, checks_all=self._do_bench is not None)
            pool.shutdown()

        rows = [entry.row() for entry in entries]
        if not any(row.ok for row in rows):
            self.table = Table(rows)
            failures = "".join(map(_describe, configs, rows))
            raise CheckFailed(f"no configuration of {self._jitted.__name__} is ok:{failures}")
        return rows

    def _time_here(self, config: Any, row: Row, args: Sequence[Any], kwargs: dict[str, Any]) -> Row:
        """With the program's own `do_bench`, now that the configuration is known to be safe."""
        if not row.ok:
            return row
        timing = self._bench(*args, config=config, **kwargs)
        median_ms = timing[0] if isinstance(timing, Sequence) else timing
        return dataclasses.replace(row, median=median_ms / 1e3, spread=None)

    def _report(self, configs: list[Any], rows: list[Row], key: object, seconds: float) -> Any:
        """Returns the winner."""
        name = self._jitted.__name__
        pairs = list(zip(configs, rows, strict=True))
        self.table, self.bench_time = Table(rows), seconds
        # Triton's are the median and two quantiles, in milliseconds.
        self.configs_timings = {
            config: [math.inf if row.median is None else 1e3 * row.median] * 3
            for config, row in pairs
        }
        best = next(config for config, row in pairs if row is self.table.best)
        if skipped := [_describe(config, row) for config, row in pairs if not row.ok]:
            message = f"gpuq skipped {len(skipped)} of the {len(rows)} configurations of {name}:"
            warnings.warn(message + "".join(skipped), RuntimeWarning, stacklevel=6)
        if triton.knobs.autotuning.print:
            print(f"gpuq tuned {name} for {key} in {seconds:.2f} s:\n{self.table.format()}")
        return best


def autotune(
    *args: Any,
    cache_results: bool = True,
    reference: Hook | None = None,
    rtol: float | None = None,
    atol: float | None = None,
    ignore: Iterable[str] = (),
    timeout: float = 20.0,
    compile_timeout: float = 120.0,
    client: Client | None = None,
    **kwargs: Any,
) -> Callable[[Any], Any]:
    """Takes what `triton.autotune` does. A configuration that does not compile, crashes, hangs or
    gives another answer is skipped, with a warning. The winner runs in this process, as usual.

    reference        given the arguments by name, returns the right values for some of the tensors,
                     by name, or writes them; by default the majority of the configurations is right
    rtol, atol       how far a value may be from the right one; by default, from the tensors' types
    ignore           the tensors that configurations may leave differently, such as a workspace
    timeout          the seconds after which one run is taken to hang, at most
    compile_timeout  the same for one compilation
    client           by default, a connection for each tuning
    cache_results    whether to keep the winner on disk too
    """
    ignored = (ignore,) if isinstance(ignore, str) else tuple(ignore)
    options = _Options(reference, rtol, atol, ignored, timeout, compile_timeout, client)
    given = inspect.signature(triton.autotune).bind(*args, **kwargs, cache_results=cache_results)
    given.apply_defaults()

    def decorate(function: Any) -> Any:
        if triton.knobs.runtime.interpret:  # nothing is compiled, and no GPU is used
            return triton.autotune(**given.arguments)(function)
        return Autotuner(function, options, **given.arguments)

    return decorate
