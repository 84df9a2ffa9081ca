"""How a step's work reaches the device, and how its log comes back."""

from collections.abc import Callable, Hashable

import torch
from torch import Tensor

from logitry.backends.torch.devices import CAPTURING, wait_for_stream
from logitry.backends.torch.memory import Memory

Work = Callable[[], None]


class Runner:
    """Dispatches each operation as it comes."""

    def __init__(self, memory: Memory) -> None:
        self._memory = memory
        # The version of the adapters' bank that the work reads: 0 for none, and None to capture nothing.
        self.bank: int | None = 0

    def enter(self) -> None:
        """Prepare the calling thread for a step."""
        if self._memory.device.type == "cuda":
            torch.cuda.set_device(self._memory.device)  # Triton launches on the thread's current device

    def run(self, variant: Hashable, work: Work) -> None:
        work()

    def fetch(self, tensors: list[Tensor]) -> Callable[[], list[Tensor]]:
        return lambda: [tensor.cpu() for tensor in tensors]


class Replayer(Runner):
    """Repeats the first work that it was given for the same variant, so work may read only static buffers.

    Off CUDA it keeps the function itself, which holds on to its first window's tensors just as a graph does.
    """

    def __init__(self, memory: Memory) -> None:
        super().__init__(memory)
        self._replays: dict[tuple[Hashable, int], Work] = {}
        self._moves = memory.moves

    def run(self, variant: Hashable, work: Work) -> None:
        if self._moves != self._memory.moves:
            self._replays.clear()
            self._moves = self._memory.moves
        if self.bank is None:
            work()
        elif (key := (variant, self.bank)) in self._replays:
            self._replays[key]()
        else:
            work()  # this also compiles the kernels, which a capture must not do
            if self.bank:  # an earlier one never comes back
                self._replays = {it: replay for it, replay in self._replays.items() if it[1] in (0, self.bank)}
            self._replays[key] = self._capture(work)

    def _capture(self, work: Work) -> Work:
        return work


class CudaReplayer(Replayer):
    def __init__(self, memory: Memory) -> None:
        super().__init__(memory)
        self._compute, self._copies = torch.cuda.Stream(memory.device), torch.cuda.Stream(memory.device)
        wait_for_stream(memory.device)  # the weights were loaded on another stream

    def enter(self) -> None:
        super().enter()
        torch.cuda.set_stream(self._compute)

    def fetch(self, tensors: list[Tensor]) -> Callable[[], list[Tensor]]:
        """Copy on a side stream, so that the wait does not include the forward pass that is queued next."""
        self._copies.wait_stream(self._compute)
        with torch.cuda.stream(self._copies):
            copies = [torch.empty(each.shape, dtype=each.dtype, pin_memory=True) for each in tensors]
            for copy, tensor in zip(copies, tensors, strict=True):
                copy.copy_(tensor, non_blocking=True)
                tensor.record_stream(self._copies)
        done = self._copies.record_event()

        def wait() -> list[Tensor]:
            done.synchronize()
            return copies

        return wait

    def _capture(self, work: Work) -> Work:
        if not self._replays:  # a pool ends with its last graph
            self._pool = torch.cuda.graph_pool_handle()
        graph = torch.cuda.CUDAGraph()
        with CAPTURING, torch.cuda.graph(graph, self._pool, self._compute, capture_error_mode="thread_local"):
            work()
        return graph.replay
