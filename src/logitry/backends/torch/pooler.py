"""The Pooler protocol on a torch device."""

import numpy as np
import torch
from torch import Tensor

from logitry.backends.pooler import TextBatch
from logitry.backends.protocol import ModelSetup
from logitry.backends.torch.devices import free_cached_memory, set_threads, usable_device, weights_dtype
from logitry.backends.torch.memory import Memory
from logitry.backends.torch.model import portable
from logitry.backends.torch.model.adapters import TorchAdapter
from logitry.backends.torch.model.forward_pass import ForwardPass
from logitry.backends.torch.model.kv_cache import KvStores
from logitry.backends.torch.model.loader import Loader
from logitry.backends.torch.model.queries import QueryInputs
from logitry.backends.torch.model.sources import SourceAttention, Sources
from logitry.backends.torch.model.stack import TorchStack
from logitry.contract.arrays import ranges
from logitry.contract.options import EngineOptions
from logitry.models.adapters.terms import Adapter
from logitry.models.files.weights import Weights
from logitry.models.spec import ENCODER, Model, PoolingMode


class TorchPooler:
    def __init__(self, model: Model, weights: Weights, max_model_len: int, options: EngineOptions, device: str) -> None:
        assert model.pooled
        set_threads(options)
        self.width, self.step_tokens = model.pooled_width, options.max_num_batched_tokens
        self._memory, self._modes = Memory(usable_device(device)), model.pooled.modes
        [stack], dtype = model.stacks, weights_dtype(options, self._memory.device)
        setup = ModelSetup(model, weights, max_model_len, np.zeros(0, bool))
        loader = Loader(setup, stack.width, portable, self._memory.device, dtype, bool(options.quantization))
        self._stack, self._adapters = TorchStack(stack, loader, {}), loader.adapters
        self._stores = KvStores(self._stack.stores, stack.stores(max_model_len), 0, None, self._memory, dtype)

    def pool(self, texts: TextBatch) -> np.ndarray:
        sources = Sources(texts.lengths, self._memory)
        tokens, types = self._memory.upload(np.stack([texts.tokens, texts.types])).long()
        inputs = QueryInputs(tokens, sources.positions, slots=tokens, idle=tokens < 0, types=types)
        attentions = {layout: SourceAttention(sources, layout) for layout in self._stack.layouts}
        numbers = np.array([adapter.number if adapter else 0 for adapter in texts.adapters])
        self._adapters.expect(list(filter(None, texts.adapters)), 1)
        self._adapters.begin(lambda: self._memory.upload(numbers)[sources.owners])
        hidden = self._stack(ForwardPass(ENCODER, inputs, {ENCODER: self._stores}, attentions))
        return torch.cat([self._reduce(hidden, texts, mode) for mode in self._modes], 1).cpu().numpy()

    def load_adapter(self, adapter: Adapter) -> TorchAdapter:
        return self._adapters.load(adapter)

    def close(self) -> None:
        self.__dict__ = {}
        free_cached_memory()

    def _reduce(self, hidden: Tensor, texts: TextBatch, mode: PoolingMode) -> Tensor:
        ends, counts, upload = texts.lengths.cumsum(), texts.lengths - texts.skipped, self._memory.upload
        if mode in ("first", "last"):
            return hidden[upload(ends - (counts if mode == "first" else 1))].float()
        rows, lengths = hidden[upload(ranges(ends - counts, counts))].float(), upload(counts)
        if mode == "max":
            return torch.segment_reduce(rows, "max", lengths=lengths)
        weights = upload(ranges(texts.skipped + 1, counts))[:, None].float() ** (mode == "weighted_mean")
        sums, totals = (torch.segment_reduce(each, "sum", lengths=lengths) for each in (rows * weights, weights))
        return sums / (totals.sqrt() if mode == "mean_sqrt_length" else totals)
