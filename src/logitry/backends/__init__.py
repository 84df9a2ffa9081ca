"""The backends, which run the model and select tokens. Each is imported only when it is chosen."""

from logitry.backends.choice import choose_backend
from logitry.backends.protocol import Backend, ModelSetup
from logitry.contract.options import EngineOptions


def load_backend(setup: ModelSetup, options: EngineOptions, beside: Backend | None = None) -> Backend:
    """`beside` is another model's, with which this one takes turns."""
    backend, device = choose_backend(setup.model, options)
    if backend == "native":
        from logitry.backends.native.backend import NativeBackend

        return NativeBackend(setup, options, beside.workers if isinstance(beside, NativeBackend) else None)
    from logitry.backends.torch.backend import TorchBackend

    return TorchBackend(setup, options, device)
