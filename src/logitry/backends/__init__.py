"""The backends, which run the model and select tokens. Each is imported only when it is chosen."""

import importlib.util
import shutil

from logitry.backends.protocol import Backend, ModelSetup
from logitry.contract.errors import InvalidRequest
from logitry.contract.options import EngineOptions


def load_backend(setup: ModelSetup, options: EngineOptions) -> Backend:
    device = options.device
    if device == "auto":
        native_only = options.backend == "native" or options.quantization is not None
        device = "cuda" if not native_only and _sees_cuda() else "cpu"
    if options.backend == "native" and device != "cpu":
        raise InvalidRequest(f"the native backend runs on the CPU, not on device {device!r}", "device")
    if options.backend != "torch" and device == "cpu":
        from logitry.backends.native.backend import NativeBackend

        return NativeBackend(setup, options)
    if importlib.util.find_spec("torch") is None:
        name, value = ("backend", "torch") if device == "cpu" else ("device", device)
        raise InvalidRequest(f"{name}={value!r} needs torch: install it with `pip install 'logitry[gpu]'`", name)
    from logitry.backends.torch.backend import TorchBackend

    return TorchBackend(setup, options, device)


def _sees_cuda() -> bool:
    # Importing torch takes seconds, so look for the driver first.
    if shutil.which("nvidia-smi") is None or importlib.util.find_spec("torch") is None:
        return False
    import torch

    return torch.cuda.is_available()
