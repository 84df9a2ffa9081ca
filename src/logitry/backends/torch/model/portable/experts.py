"""Matrix products of rows that are sorted by expert."""

import torch
from torch import Tensor

from logitry.backends.torch.model.operands import DeviceMatrix


class PortableExpertGroups:
    """It waits for the device to learn the groups' sizes, as torch's own grouped product does off recent GPUs."""

    def __init__(self, experts: Tensor, total: int) -> None:
        """`experts` has each row's, in order. A row whose expert is `total` gives zeros."""
        used, self._sizes = (part.tolist() for part in experts.unique_consecutive(return_counts=True))
        self._experts = [expert if expert < total else None for expert in used]

    def matmul(self, x: Tensor, matrices: DeviceMatrix) -> Tensor:
        outputs = matrices.weight.shape[1]
        return torch.cat([
            rows.new_zeros(len(rows), outputs) if expert is None else matrices.of_expert(expert)(rows)
            for expert, rows in zip(self._experts, x.split(self._sizes), strict=True)
        ])  # fmt: skip
