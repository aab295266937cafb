"""A file for pytest in which every test skips."""

import pytest


def test_skips():
    pytest.skip("it is a sample")
