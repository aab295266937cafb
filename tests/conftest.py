"""pytest exits with 0 if every test skips. This makes that 5, which CTest shows as skipped."""

import pytest

passed = []


def pytest_runtest_logreport(report):
    if report.when == "call" and report.passed:
        passed.append(report.nodeid)


def pytest_sessionfinish(session):
    ran = not session.config.option.collectonly
    if ran and session.exitstatus == pytest.ExitCode.OK and not passed:
        session.exitstatus = pytest.ExitCode.NO_TESTS_COLLECTED
