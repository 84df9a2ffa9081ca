"""A plan as the flat arrays that a backend takes."""

import numpy as np

from logitry.backends.protocol import GROUP, SPAN, Sources, Window
from logitry.engine.group import Group, RowArrays
from logitry.engine.scheduler import Plan
from logitry.engine.slots import ints
from logitry.engine.states import state_ids


def lay_out_sources(plan: Plan) -> Sources:
    tokens = [job.request.source for job in plan.sources]
    slots = [job.prompt.source_slots for job in plan.sources if job.prompt]
    return Sources(np.concatenate(tokens), np.concatenate(slots, dtype=np.int32), np.array(list(map(len, tokens))))


def lay_out(plan: Plan) -> Window:
    """Also tells each group where its rows and candidates are."""
    rows, prompt_tokens, prompt_slots = RowArrays.empty(), ints(), ints()
    records = []
    candidates = 0
    previous: Group | None = None
    for group in plan.groups:
        prompt, source, live = group.request.prompt, group.request.source, group.live if group in plan.live else 0
        is_sibling = previous is not None and previous.job is group.job
        if not is_sibling:
            assert group.job.prompt is not None
            prompt_tokens.frombytes(source.tobytes() + prompt.tobytes())
            prompt_slots += group.job.prompt.source_slots + group.job.prompt.slots
        follows = is_sibling and previous in plan.live and not previous.generated and not group.generated
        follows &= not plan.is_recurrent
        group.first_row, group.first_candidate = len(rows.sums), candidates
        stride = group.own_stride(plan.steps)
        where = len(prompt_tokens) - len(prompt), len(prompt), len(rows.tokens), stride, group.generated
        records.append((*where, group.first_row, group.width, live, candidates, group.index, follows, len(source)))
        group.lay_out(stride, rows)
        candidates += group.request.controls.candidates
        previous = group
    number = {group: index for index, group in enumerate(plan.groups)}
    scored = [span.group.targets(span.beam, span.start, span.stop) for span in plan.spans if span.scored]
    return Window(
        steps=plan.steps,
        groups=np.array(records, GROUP),
        controls=[group.request.controls for group in plan.groups],
        spans=np.array([(number[span.group], *span[1:5]) for span in plan.spans], SPAN),
        prompt_tokens=np.frombuffer(prompt_tokens, np.int32),
        prompt_slots=np.frombuffer(prompt_slots, np.int32),
        own_tokens=np.frombuffer(rows.tokens, np.int32),
        own_slots=np.frombuffer(rows.slots, np.int32),
        sums=np.array(rows.sums, np.float32),
        nodes=np.array(rows.nodes, np.int32),
        stop_states=np.array(rows.stop_states, np.int32),
        candidates=candidates,
        states=state_ids(plan.groups, plan.spans) if plan.is_recurrent else None,
        targets=np.concatenate([np.zeros(0, np.int32), *(tokens for tokens, _ in scored)]),
        first_target=np.concatenate([[0], *(counts for _, counts in scored)]).cumsum(),
    )
