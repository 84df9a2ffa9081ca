"""What a torch device can do."""

import importlib.util
import logging
import threading

import torch

from logitry.contract.errors import InvalidRequest
from logitry.contract.options import EngineOptions
from logitry.resources.machine import free_memory, held_back_memory, usable_cores

# A call that waits for a whole GPU, from any thread, spoils a graph that is being captured. Both the start of a capture
# and freeing cached memory are such calls, so the models of a process take turns at them.
CAPTURING = threading.Lock()
_LONGEST_CAPTURE_SECONDS = 5


def usable_device(name: str) -> torch.device:
    try:
        probe = torch.zeros(1, device=name)
        probe.item()
    except (RuntimeError, AssertionError, ImportError) as error:  # by what this build of torch lacks
        raise InvalidRequest(f"device {name!r} cannot be used: {str(error).splitlines()[0][:200]}", "device") from None
    return probe.device


def set_threads(options: EngineOptions) -> None:
    torch.set_num_threads(options.threads or min(torch.get_num_threads(), usable_cores()))


def runs_triton(device: torch.device) -> bool:
    if device.type != "cuda" or importlib.util.find_spec("triton") is None:
        return False
    if torch.cuda.get_device_capability(device) < (8, 0):
        return False
    from triton.runtime import driver

    try:
        return driver.active is not None  # its first use builds Triton's launcher from C
    except Exception as error:  # of a different type for each thing that the build lacks
        logging.getLogger("logitry").warning(
            "Triton cannot start, so the slower portable operations will run. It needs a C compiler (gcc, clang or "
            "$CC) and Python's headers, which `apt install gcc python3-dev` provides. It said: %s",
            error,
        )
        return False


def weights_dtype(options: EngineOptions, device: torch.device) -> torch.dtype:
    if options.dtype != "auto":
        return getattr(torch, options.dtype)
    # Many CPUs, and NVIDIA's GPUs before Ampere, only emulate bfloat16.
    emulated = device.type == "cpu" or (device.type == "cuda" and torch.cuda.get_device_capability(device) < (8, 0))
    return torch.float32 if emulated else torch.bfloat16


def has_own_memory(device: torch.device) -> bool:
    return hasattr(getattr(torch, device.type, None), "mem_get_info")


def free_bytes(device: torch.device) -> int:
    if not has_own_memory(device):
        return free_memory()
    return max(torch.get_device_module(device).mem_get_info(device)[0] - held_back_memory(), 0)


def wait_for_stream(device: torch.device) -> None:
    """For what this thread has queued, so that another stream may use it. A capture on another thread goes on."""
    if device.type == "cuda":
        torch.cuda.current_stream(device).synchronize()


def free_cached_memory() -> None:
    """It may give up, since a garbage collection within a capture can close a model, and wait for this."""
    if CAPTURING.acquire(timeout=_LONGEST_CAPTURE_SECONDS):
        try:
            torch.cuda.empty_cache()
        finally:
            CAPTURING.release()
