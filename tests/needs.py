"""What a test needs beyond Python's packages. Where that is missing it is skipped, but in CI it fails."""

import os
import shutil

import pytest


def lacking(what):
    (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs {what}")


def program(*names):
    """The path of the first that is on PATH."""
    return next(filter(None, map(shutil.which, names)), None) or lacking(f"{names[0]} on PATH")
