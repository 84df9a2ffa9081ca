"""How busy 32 cores would be in attention, from the sizes of the tasks that the kernel makes for 32 threads."""

import ctypes
import heapq
import itertools
from unittest import mock

from logitry.backends.native.constants import SPLIT
from logitry.backends.native.records import ops

from . import report
from .timing import greedy, tiny_llm

CORES = 32
_HEADS = {"Qwen2.5-1.5B": (12, 2, 128), "SmolLM2-135M": (9, 3, 64), "Gemma 3 1B": (4, 1, 256)}
_WORK = {"One row at 4,096 tokens": (4096, 1), "64 beams after 64 tokens": (64, 64), "64 beams after 1,024": (1024, 64)}
_NEW_TOKENS = 8


def task_sizes(attention: ops.AttentionRecord, context: int) -> list[int]:
    """Those of the last step, in their order: each task's rows times its positions."""
    splits, slices = (int(attention.field(name)[0]) for name in ("splits", "slices"))
    batch = attention.heads.batch
    sets = (ctypes.c_int64 * 3 * int(batch.field("set_count")[0])).from_address(int(batch.field("query_sets")[0]))
    parts = [context] if splits == 1 else [min(SPLIT, context - start) for start in range(0, context, SPLIT)]
    tasks = itertools.product(range(attention.heads.kv_heads), sets, range(slices), parts)
    return [((part + 1) * rows // slices - part * rows // slices) * span for _, (_, rows, _), part, span in tasks]


def critical_path(sizes: list[int]) -> int:
    """Each core takes the next task when it comes free."""
    ends = [0] * CORES
    for size in sizes:
        heapq.heapreplace(ends, ends[0] + size)
    return max(ends)


def main() -> None:
    rows = []
    for model, (heads, kv_heads, width) in _HEADS.items():
        shape = {"num_attention_heads": heads, "num_key_value_heads": kv_heads, "head_dim": width}
        with mock.patch.object(ops.AttentionRecord, "set", autospec=True, side_effect=ops.AttentionRecord.set) as made:
            llm = tiny_llm(shape | {"max_position_embeddings": 8192}, threads=CORES)
        with llm:
            for work, (length, beams) in _WORK.items():
                llm.generate([7] * length, greedy(_NEW_TOKENS, **{"beam_width": beams} if beams > 1 else {}))
                sizes = task_sizes(made.call_args.args[0], length + _NEW_TOKENS - 1)
                path = critical_path(sizes) / sum(sizes)
                rows.append([model, work, sum(map(bool, sizes)), f"{path:.1%}", f"{1 / (CORES * path):.0%}"])
    report.save("attention-tasks", report.table(["Heads of", "Work", "Tasks", "Critical path", "Busy"], rows), rows)


if __name__ == "__main__":
    main()
