"""Adapters on a torch device. Those that the rows have are joined in a *bank*, so that a matrix takes two more
products however many there are: one with all their ranks, of which each row keeps its own, and one back.
"""

import itertools
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from logitry.backends.torch.devices import wait_for_stream
from logitry.backends.torch.model.operands import DeviceMatrix
from logitry.models import spec
from logitry.models.adapters.terms import Adapter, Term

Multiply = Callable[[Tensor, DeviceMatrix], Tensor]
_SETTLING_STEPS = 16  # that a bank must last before a graph is captured with it


class _Term(NamedTuple):
    """outputs * gains + offsets + up @ (down @ inputs). A matrix is one expert's, or the only one."""

    down: Tensor  # [matrices, ranks, inputs]
    up: Tensor  # [matrices, outputs, ranks]
    affine: Tensor | None  # [matrices, gains or offsets, outputs]


class _Joined(NamedTuple):
    down: Tensor
    up: Tensor
    owners: Tensor  # [ranks]: the place of each one's adapter in the bank, from 1
    affine: Tensor | None  # [1 + adapters, matrices, 2, outputs]


@dataclass(eq=False)
class TorchAdapter:
    number: int
    terms: dict["AdaptableMatrix", _Term]
    tables: dict[str, tuple[Tensor, Tensor | None]]  # `up` and `down` of each stack's embeddings


class AdaptableMatrix:
    def __init__(self, plain: DeviceMatrix, matrices: Sequence[Sequence[spec.Linear]], bank: "AdapterBank") -> None:
        """`matrices` are one, or one for each expert or head. Each has its Linears side by side."""
        self.plain, self._matrices, self._bank = plain, matrices, bank
        bank.matrices.append(self)

    def __call__(self, x: Tensor) -> Tensor:
        outputs, places = self.plain(x), self._bank.places
        if places is None or self not in self._bank.joined:
            return outputs
        return self._adapted(outputs, x, places, 0, lambda rows, matrices: matrices.of_expert(0)(rows))

    def with_terms(self, outputs: Tensor, x: Tensor, rows: Tensor, experts: Tensor, multiply: Multiply) -> Tensor:
        """For the experts' outputs. Each line of `x` is one of the step's `rows`, for one of the `experts`."""
        if (places := self._bank.places) is None or self not in self._bank.joined:
            return outputs
        return self._adapted(outputs, x, places[rows], experts.clamp(max=len(self._matrices) - 1), multiply)

    def with_head_terms(self, outputs: Tensor, x: Tensor) -> Tensor:
        """For [rows, heads, width], where each head has a matrix of its own."""
        if (places := self._bank.places) is None or self not in self._bank.joined:
            return outputs
        heads = torch.arange(len(self._matrices), device=x.device)
        return self._adapted(
            outputs, x, places[:, None], heads, lambda x, it: torch.einsum("rhi,hoi->rho", x, it.weight)
        )

    def term(self, adapter: Adapter) -> _Term | None:
        terms = [[term and term.factored() for term in map(adapter.term, own)] for own in self._matrices]
        if not any(map(any, terms)):
            return None
        outputs = sum(it.outputs for it in self._matrices[0]) if self.plain.bias is None else self.plain.bias.shape[-1]
        parts = (_side_by_side(*each, outputs) for each in zip(self._matrices, terms, strict=True))
        downs, ups, affines = zip(*parts, strict=True)
        ranks, upload = max(map(len, downs)), self._bank.upload
        down = upload(np.stack([np.pad(it, ((0, ranks - len(it)), (0, 0))) for it in downs]))
        up = upload(np.stack([np.pad(it, ((0, 0), (0, ranks - it.shape[1]))) for it in ups]))
        if all(term is None or term.gains is term.bias is None for own in terms for term in own):
            return _Term(down, up, None)
        gains, added, scales = torch.tensor(np.stack(affines, 1), device=down.device)
        bias = torch.zeros_like(gains) if self.plain.bias is None else self.plain.bias.view_as(gains).float()
        gains, bias = gains.where(bias.isfinite(), 1), bias.where(bias.isfinite(), 0)  # a banned token stays so
        return _Term(down, up, torch.stack([gains, ((1 - gains) * bias + added) * scales], 1))

    def _adapted(self, outputs: Tensor, x: Tensor, places: Tensor, matrix: Tensor | int, multiply: Multiply) -> Tensor:
        down, up, owners, affine = self._bank.joined[self]
        if affine is not None:
            gains, offsets = affine[places, matrix].unbind(-2)
            outputs = (outputs * gains + offsets).to(outputs.dtype)
        if not len(owners):
            return outputs
        reduced = multiply(x, DeviceMatrix(down, None, None)).where(places[..., None] == owners, 0)
        return outputs.add_(multiply(reduced, DeviceMatrix(up, None, None)))


class AdapterBank:
    def __init__(self, device: torch.device, dtype: torch.dtype) -> None:
        self._device, self._dtype = device, dtype
        self.matrices: list[AdaptableMatrix] = []
        self.joined: dict[AdaptableMatrix, _Joined] = {}
        self.places: Tensor | None = None  # in the bank, of the adapters of the rows at hand. 0 is none
        self._members: list[TorchAdapter] = []
        self._serials, self._version, self._age, self._is_used = itertools.count(1), 0, 0, False

    def upload(self, array: np.ndarray) -> Tensor:
        return torch.tensor(np.asarray(array, np.float32), device=self._device).to(self._dtype)

    def load(self, adapter: Adapter) -> TorchAdapter:
        """It may run beside a step."""
        terms = {matrix: term for matrix in self.matrices if (term := matrix.term(adapter))}
        tables = {
            stack: (self.upload(term.up), None if term.down is None else self.upload(term.down))
            for stack, term in adapter.embeddings.items()
        }
        wait_for_stream(self._device)  # the steps run on another stream
        return TorchAdapter(next(self._serials), terms, tables)

    def expect(self, adapters: Collection[TorchAdapter], steps_since: int) -> int | None:
        """Those of the next steps' rows. Returns what a graph of these steps depends on, or None to capture none."""
        self._is_used, self._age = bool(adapters), self._age + steps_since
        if not set(adapters) <= set(self._members):
            self._members, self._version, self._age = list(dict.fromkeys(adapters)), self._version + 1, 0
            self._numbers = torch.tensor([0, *(each.number for each in self._members)], device=self._device)
            self.joined = {matrix: it for matrix in self.matrices if (it := self._join(matrix))}
        return 0 if not adapters else self._version if self._age >= _SETTLING_STEPS else None

    def begin(self, numbers: Callable[[], Tensor]) -> None:
        """`numbers` gives those of the adapters of the rows that the next products have, with 0 for none."""
        self.places = (numbers()[:, None] == self._numbers).byte().argmax(1) if self._is_used else None

    def embedded(self, stack: str, tokens: Tensor, rows: Tensor, scale: float) -> Tensor:
        """`rows` are the model's own embeddings of the tokens."""
        for place, adapter in enumerate(self._members, 1):
            if self.places is not None and stack in adapter.tables:
                up, down = adapter.tables[stack]
                own = up[tokens] * scale if down is None else rows + up[tokens] @ down * scale
                rows = own.where(self.places[:, None] == place, rows)
        return rows

    def _join(self, matrix: AdaptableMatrix) -> _Joined | None:
        terms = {place: it.terms[matrix] for place, it in enumerate(self._members, 1) if matrix in it.terms}
        if not terms:
            return None
        downs, ups, _ = zip(*terms.values(), strict=True)
        owners = torch.tensor(np.repeat(list(terms), [down.shape[1] for down in downs]), device=self._device)
        affine = None
        for place, term in terms.items():
            if term.affine is not None:
                if affine is None:
                    affine = term.affine.new_zeros(1 + len(self._members), *term.affine.shape)
                    affine[:, :, 0] = 1
                affine[place] = term.affine
        return _Joined(torch.cat(downs, 1), torch.cat(ups, 2), owners, affine)


def _side_by_side(
    linears: Sequence[spec.Linear], terms: Sequence[Term | None], outputs: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Of one matrix: `down`, `up`, and its gains, added bias and scales."""
    downs = {id(term.down): term.down for term in terms if term and term.down is not None}
    starts = dict(zip(downs, itertools.accumulate(map(len, downs.values()), initial=0), strict=False))
    down = np.concatenate([np.zeros((0, linears[0].inputs), np.float32), *downs.values()])
    up, affine, first = np.zeros((outputs, len(down)), np.float32), np.zeros((3, outputs), np.float32), 0
    affine[0] = 1
    for linear, term in zip(linears, terms, strict=True):
        rows, first = slice(first, first + linear.outputs), first + linear.outputs
        affine[2, rows] = linear.scale
        if term:
            up[rows, starts[id(term.down)] :][:, : term.up.shape[1]] = term.up * np.float32(linear.scale)
            affine[0, rows] = 1 if term.gains is None else term.gains
            affine[1, rows] = 0 if term.bias is None else term.bias
    return down, up, affine
