"""A model's spec as a decoder: the embeddings, the blocks and the head."""

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from logitry.backends.torch.blocks.attention import head_layout
from logitry.backends.torch.blocks.short_convolution import store_layout
from logitry.backends.torch.encoder import Encoder
from logitry.backends.torch.forward_pass import ForwardPass
from logitry.backends.torch.loader import Loader
from logitry.backends.torch.memory import padded_vocabulary
from logitry.backends.torch.operands import Matrix
from logitry.backends.torch.stack import Stack
from logitry.models import spec


class SpecDecoder:
    def __init__(self, model: spec.Model, loader: Loader) -> None:
        stack, head = model.decoder, model.head
        self.width, self._model = stack.width, model
        self.layouts = set(map(head_layout, stack.attentions))
        self.stores = {op.store: head_layout(op) for op in stack.attentions if op.key}
        self.stores |= {op.store: store_layout(op) for op in stack.convolutions}

        spare = padded_vocabulary(model.vocab_size) - model.vocab_size
        bias = loader.floats(head.bias) if head.bias else loader.upload(np.zeros(model.vocab_size))
        bias[list(model.absent_tokens)] = -torch.inf
        self._bias = pad(bias, (0, spare), value=-torch.inf).to(loader.dtype)
        scale = loader.upload(np.array([head.scale])) if head.scale != 1 else None
        self._head = Matrix(loader.rows([head.weight], spare), self._bias, scale)
        embedding = self._head.weight if model.is_tied else loader.rows([stack.embedding.table])
        self._stack = Stack(stack, embedding, loader)
        self.encoder = Encoder(model.encoder, embedding, loader) if model.encoder else None

    def __call__(self, step: ForwardPass) -> Tensor:
        return self._stack(step)

    def logits(self, hidden: Tensor) -> Tensor:
        logits = self._head(hidden)
        if softcap := self._model.logit_softcap:
            logits.div_(softcap).tanh_().mul_(softcap).add_(self._bias)  # the cap made the padding finite
        return logits
