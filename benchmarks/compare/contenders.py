"""The engines, each with its settings, and the suites in which they meet."""

from ctypes.util import find_library
from dataclasses import dataclass, field, replace

from ..workloads import WORKLOADS, Workload
from . import environments
from .environments import Environment
from .models import GEMMA, LARGE, MIXTURE, SMALL


@dataclass(frozen=True, eq=False)
class Contender:
    name: str  # also that of its adapter
    label: str
    environment: Environment | None  # None: this interpreter's
    form: str  # of the checkpoint
    dtype: str
    lacks: frozenset[str] = frozenset()
    variables: dict[str, str] = field(default_factory=dict)  # {env} stands for the environment's folder
    for_single: "Contender | None" = None  # the same engine in a set-up that decodes one row faster

    def set_up_for(self, work: Workload) -> "Contender":
        return self.for_single if self.for_single and work.name == "single" else self

    def cannot(self, work: Workload) -> str | None:
        needs = {"beam search": work.beam_width > 1, "logit bias": work.bias_entries, "JSON schema": work.json}
        return next((f"no {feature}" for feature in self.lacks if needs[feature]), None)


LOGITRY = Contender("logitry", "Logitry", None, "safetensors", "bfloat16")
_LLAMACPP = Contender("llamacpp", "llama.cpp", environments.LLAMACPP, "gguf-f16", "F16", frozenset({"beam search"}))
LLAMACPP = replace(_LLAMACPP, form="gguf-bf16", dtype="BF16", for_single=_LLAMACPP)
OPENVINO = Contender("openvino", "OpenVINO", environments.OPENVINO, "openvino-fp16", "fp16", frozenset({"logit bias"}))
_TCMALLOC = find_library("tcmalloc_minimal") or ""  # vLLM's guide asks for it
VLLM = Contender(
    "vllm",
    "vLLM",
    environments.VLLM,
    "safetensors",
    "bfloat16",
    variables={"VLLM_ENABLE_V1_MULTIPROCESSING": "0", "LD_PRELOAD": f"{_TCMALLOC} {{env}}/lib/libiomp5.so"},
)
TRANSFORMERS = Contender(
    "transformers", "transformers", environments.TRANSFORMERS, "safetensors", "bfloat16", frozenset({"JSON schema"})
)
CTRANSLATE2 = Contender(
    "ctranslate2",
    "CTranslate2",
    environments.CTRANSLATE2,
    "ctranslate2-int8",
    "int8",
    frozenset({"logit bias", "JSON schema"}),
    {"CT2_USE_EXPERIMENTAL_PACKED_GEMM": "1"},
)

_HASWELL = "+avx,+avx2,+fma,+f16c,+bmi,+bmi2,+lzcnt,+popcnt,+sse4.2"
_INT8 = [
    replace(LOGITRY, dtype="int8"),
    replace(_LLAMACPP, form="gguf-q8_0", dtype="Q8_0"),
    replace(OPENVINO, form="openvino-int8", dtype="int8"),
    CTRANSLATE2,
]
_AVX2 = [
    replace(LOGITRY, variables={"NUMBA_CPU_NAME": "haswell", "NUMBA_CPU_FEATURES": _HASWELL}),
    replace(_LLAMACPP, environment=environments.LLAMACPP_AVX2),
    replace(OPENVINO, variables={"ONEDNN_MAX_CPU_ISA": "AVX2"}),
]


@dataclass(frozen=True)
class Suite:
    title: str
    contenders: list[Contender]  # Logitry first
    workloads: list[Workload]
    model: str = SMALL
    competitor: bool = False  # whether each run is repeated beside a busy process
    targets: dict[str, float] = field(default_factory=dict)  # by workload: the least ratio to the fastest peer


_TARGETS = {
    "single": 1.2,
    "batch": 1.3,
    "sample": 2,
    "bias": 3,
    "beam": 3,
    "wide": 4,
    "fanout": 1.8,
    "json": 2,
    "prefill": 1.2,
}
_MAIN = [WORKLOADS[name] for name in _TARGETS]
_QUARTER = [WORKLOADS[name].quartered() for name in ("single", "batch", "beam")]
_QUICK_TO_START = [LOGITRY, LLAMACPP, OPENVINO]


def _against_llamacpp(title: str, model: str) -> Suite:
    targets = {"single": 1.3, "batch": 2, "prefill": 2}
    workloads = [WORKLOADS[name].quartered() for name in targets]
    return Suite(f"{title}, 16-bit weights", [LOGITRY, LLAMACPP], workloads, model, targets=targets)


SUITES = {
    "16-bit": Suite("SmolLM2-135M, 16-bit weights", [*_QUICK_TO_START, VLLM, TRANSFORMERS], _MAIN, targets=_TARGETS),
    "int8": Suite("SmolLM2-135M, 8-bit weights", _INT8, _MAIN, targets=_TARGETS),
    "large": Suite("Qwen2.5-1.5B's shape, 16-bit weights", [*_QUICK_TO_START, VLLM], _QUARTER, LARGE),
    "gemma": _against_llamacpp("Gemma 3 1B's shape", GEMMA),
    "mixture": _against_llamacpp("A small mixture of experts", MIXTURE),
    "avx2": Suite("SmolLM2-135M, AVX2 alone", _AVX2, _QUARTER),
    "long": Suite("SmolLM2-135M, a prompt of 4,096 tokens", [*_QUICK_TO_START, VLLM], [WORKLOADS["long"]]),
    "busy": Suite("SmolLM2-135M, beside a busy process", _QUICK_TO_START, _QUARTER[:2], competitor=True),
}
