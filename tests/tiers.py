"""Which of a test's cases are left to `make test-slow`. CI runs them all."""

import pytest


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow)


def slow_but(quick, cases):
    assert set(quick) <= set(cases)
    return [case if case in quick else slow(case) for case in cases]
