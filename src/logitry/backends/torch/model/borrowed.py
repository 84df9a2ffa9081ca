"""transformers' model code as a decoder, whose attention reads and writes our KV slots."""

import torch
from torch import Tensor
from torch.nn.functional import pad

from logitry.backends.torch.memory import padded_vocabulary
from logitry.backends.torch.model.forward_pass import ForwardPass
from logitry.backends.torch.model.operands import HeadLayout, Scoring
from logitry.models.borrowed import BorrowedModel
from logitry.models.borrowed.code import AttentionCall, ModelCode, random_model, refusing, stored_model
from logitry.models.borrowed.survey import check_tokens_run_apart


class BorrowedDecoder:
    def __init__(self, model: BorrowedModel, is_dummy: bool, device: torch.device, dtype: torch.dtype) -> None:
        self.width, self._vocab_size, self._dtype = model.width, model.vocab_size, dtype
        self.stores = {index: HeadLayout(**each._asdict()) for index, each in enumerate(model.attentions)}
        self.layouts = set(self.stores.values())
        with refusing(model.folder):
            self._code = ModelCode((random_model if is_dummy else stored_model)(model.folder, device, dtype))
            check_tokens_run_apart(self._code, model.vocab_size, device)

    def __call__(self, step: ForwardPass) -> Tensor:
        layers, inputs = iter(self.stores.items()), step.inputs

        def attend(call: AttentionCall) -> Tensor:
            (store, layout), options = next(layers), call.options
            parts, places = step.stores[store]
            for part, new in zip(parts, (call.keys, call.values), strict=True):
                part.index_copy_(0, places, new.to(self._dtype))
            scale = options.get("scaling") or layout.key_width**-0.5
            scoring = Scoring(scale, options.get("softcap") or 0.0, options.get("s_aux"))
            return step.attend(layout, call.queries.to(self._dtype), store, scoring)

        return self._code.hidden(inputs.tokens, inputs.positions, attend).to(self._dtype)

    def logits(self, hidden: Tensor) -> Tensor:
        size = self._vocab_size
        return pad(self._code.logits(hidden)[:, :size], (0, padded_vocabulary(size) - size), value=-torch.inf)
