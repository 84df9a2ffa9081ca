"""A stack's phases between its tokens' embeddings and its last norm."""

import numpy as np

from logitry.backends.native.blocks import add_block
from logitry.backends.native.constants import FLOAT32, PANEL
from logitry.backends.native.plan import Plan, adding_to
from logitry.models.files.weights import read_floats
from logitry.models.spec import Sinusoids


def add_stack(plan: Plan) -> None:
    stack = plan.stack
    if isinstance(stack.positions, Sinusoids):
        table = np.pad(stack.positions.table(plan.settings.max_length), ((0, 0), (0, -stack.width % PANEL)))
        plan.look_up_in(table, table.shape[1], 1.0, adding_to(plan.stream)).set(by_position=True, encoding=FLOAT32)
    elif stack.positions:
        plan.look_up(stack.positions, adding_to(plan.stream)).set(by_position=True)
    if stack.first_norm:
        plan.normalise(stack.first_norm, plan.stream, plan.stream)
    plan.mark_embedded()
    for block in stack.blocks:
        rescale = float(read_floats(plan.weights, block.rescale)[0]) if block.rescale else 1.0
        add_block(plan, block, adding_to(plan.stream, rescale))
