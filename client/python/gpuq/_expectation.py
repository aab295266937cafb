"""The values with which an output is compared."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ._errors import Invalid


class Expectation(NamedTuple):
    dtype: str  # of the numbers that are compared
    values: NDArray[Any]
    rtol: float | None
    atol: float | None


def takes_tolerance(output: NDArray[Any]) -> bool:
    """Complex numbers are compared part by part."""
    return output.real.dtype.name in ("float16", "bfloat16", "float32", "float64")


def _is_faithful(converted: NDArray[Any], given: NDArray[Any]) -> bool:
    """A real number may be rounded, but not to infinity. Nothing else may change."""
    if converted.dtype == given.dtype:
        return True
    if takes_tolerance(converted):
        exact = given if given.dtype.kind in "fc" else given.astype(np.complex128)
        return np.array_equal(np.isfinite(converted), np.isfinite(exact))
    return np.array_equal(converted, given)


def expectation_for(
    output: NDArray[Any], values: ArrayLike, rtol: float | None, atol: float | None, copy: bool
) -> Expectation:
    """Without `copy`, the caller sees to it that no job writes to `values`."""
    given = np.asarray(values)
    if given.shape != output.shape:
        raise Invalid(f"the output's shape is {output.shape}, but {given.shape} is expected")
    if not all(bound is None or 0 <= bound < math.inf for bound in (rtol, atol)):
        raise Invalid(f"tolerances are finite, and 0 or more; got rtol={rtol}, atol={atol}")
    if (rtol or atol) and not takes_tolerance(output):
        raise Invalid(f"{output.dtype} is compared exactly, so it takes no tolerance")

    if given.dtype.kind == "c" and output.dtype.kind != "c":
        if given.imag.any():
            raise Invalid(f"the expected values are complex, but the output is {output.dtype}")
        given = given.real
    with np.errstate(invalid="ignore", over="ignore"):
        converted = given.astype(output.dtype, order="C", copy=copy)
    if not _is_faithful(converted, given):
        raise Invalid(f"the expected values do not fit in the output's type, {output.dtype}")
    return Expectation(output.real.dtype.name, converted, rtol, atol)
