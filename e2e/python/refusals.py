"""Expecting the package to refuse something, in a test or in its job's program."""

import pytest

import paceline


def refused(words):
    return pytest.raises(paceline.UsageError, match=words)
