"""An MLP: two matmuls, with the activation in the first one's epilogue."""

from collections.abc import Sequence

from logitry.backends.native.constants import ACTIVATE, NEXT_PANEL, UNGATED
from logitry.backends.native.model.packing import Matrix
from logitry.backends.native.model.plan import Inputs, StackPlan
from logitry.backends.native.records import ops
from logitry.models.spec import Activation, Mlp


def add(plan: StackPlan, op: Mlp, inputs: Inputs, target: ops.Rows) -> None:
    plan.phases += [("multiply", matmul) for matmul in matmuls(plan, [op], inputs, target)]


def matmuls(
    plan: StackPlan, mlps: Sequence[Mlp], source: Inputs, target: ops.Rows, per_token: int = 1
) -> list[ops.Matmul]:
    """Each holds the matrices of all these MLPs, which are alike."""
    first = mlps[0]
    inner = plan.rows("inner", first.down.inputs, plan.input_encoding(first.down), per_token)
    up = plan.matmul([Matrix.of(mlp.gate, mlp.up) if mlp.gate else Matrix.of(mlp.up) for mlp in mlps], source)
    activation = activation_record(first.activation, NEXT_PANEL if first.gate else UNGATED)
    down = plan.matmul([Matrix.of(mlp.down) for mlp in mlps], inner)
    return [up.set(epilogue=ACTIVATE, activation=activation, target=inner), down.set(target=target)]


def activation_record(activation: Activation, gating: int) -> ops.ActivationRecord:
    kind, slope, limit = ops.ACTIVATION_KINDS.index(activation.kind), activation.slope, activation.limit
    return ops.ActivationRecord(kind=kind, slope=slope, limit=limit, shift=activation.shift, gating=gating)
