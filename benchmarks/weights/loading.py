"""What loading a model adds to memory, at its peak, against the size of its weights."""

from pathlib import Path

from logitry import LLM
from logitry.backends.footprint import footprint
from logitry.contract.options import EngineOptions
from logitry.models import open_checkpoint

from ..common import report
from ..common.llms import tiny_llm
from ..common.memory import in_new_process, memory_growth
from ..common.workloads import weight_options
from ..peers.models import GEMMA, LARGE, MIXTURE, SMALL, SMOLLM3, gguf_file, prepare

KINDS = {
    SMALL: ("bfloat16", "int8", "Q4_K_M"),
    LARGE: ("Q4_K_M", "Q4_0"),
    GEMMA: ("bfloat16", "int8"),
    MIXTURE: ("bfloat16", "int8", "Q4_K_M"),
    SMOLLM3: ("Q2_K",),
}


def _loading_peak(folder: Path, options: dict[str, str]) -> int:
    tiny_llm().close()  # so that the libraries are there already
    return memory_growth(lambda: LLM(folder, device="cpu", **options))


def measure(model: str, kind: str) -> list[str]:
    """A GGUF file's weights are its size, and others are counted as `logitry inspect` counts them."""
    if kind.startswith("Q"):
        path, options = gguf_file(model, kind), {}
        weights = path.stat().st_size
    else:
        path, options = prepare(model), weight_options(kind)
        weights = footprint(open_checkpoint(path).model, EngineOptions(device="cpu", **options)).weights
    peak = in_new_process(_loading_peak, path, options)
    return [model, kind, f"{weights / 1e6:,.0f} MB", f"{peak / 1e6:,.0f} MB", f"{peak / weights:.2f}"]


def main() -> None:
    arguments = report.command_line(KINDS).parse_args()
    rows = [measure(model, kind) for model in arguments.rows for kind in KINDS[model]]
    header = ["Model", "Weights in", "Weights", "Loading adds, at its peak", "Ratio"]
    report.save("loading", report.table(header, rows), rows)


if __name__ == "__main__":
    main()
