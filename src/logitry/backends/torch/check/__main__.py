"""Checks the kernels and graphs on a device, and prints each mode that passes."""

import argparse
import re
import sys
import traceback

import numpy as np
import torch

from logitry.backends.torch.check.trials import Results, Trial, trials
from logitry.backends.torch.check.verdict import FAILED, PASSED, TRY_AGAIN, Mode, Verdict, remember
from logitry.backends.torch.devices import usable_device
from logitry.contract.errors import LogitryError

# What other programs can cause, in the words of Python, torch, CUDA and cuBLAS.
_MAY_PASS = re.compile(
    r"MemoryError|out of memory|allocate memory|ALLOC_FAILED|STATUS_NOT_INITIALIZED|busy or unavailable|\[Errno \d+\]"
)


def main(arguments: list[str]) -> int:
    parser = argparse.ArgumentParser(f"python -m {__package__}", description=__doc__)
    parser.add_argument("device", nargs="?", default="cuda")
    parser.add_argument("dtype", nargs="?", default="bfloat16", choices=["bfloat16", "float32"])
    given = parser.parse_args(arguments)
    try:
        device, expected = usable_device(given.device), []
        for mode in Mode:
            for number, trial in enumerate(trials(given.dtype)):
                results = trial.run(device, mode)
                if mode == Mode.PORTABLE:
                    expected.append(results)
                _compare(trial, results, expected[number])
            print(PASSED + mode.name.lower(), flush=True)
    except Exception as error:  # of any type, from a compiler, a driver or a comparison
        details = traceback.format_exc()
        print(details, file=sys.stderr)
        print(f"{FAILED}{type(error).__name__}: {' '.join(str(error).split()):.300}", flush=True)
        return TRY_AGAIN if _MAY_PASS.search(details) else 1
    remember(device, getattr(torch, given.dtype), Verdict(Mode.GRAPHS))
    return 0


def _compare(trial: Trial, results: Results, expected: Results) -> None:
    for name, values in expected.items():
        if results[name].shape != values.shape or not np.allclose(results[name], values, rtol=0, atol=trial.tolerance):
            print(f"Expected:\n{values}\nFound:\n{results[name]}", file=sys.stderr)
            raise LogitryError(f"in a small {trial.config['model_type']}, {name} differ from the portable operations'")


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
