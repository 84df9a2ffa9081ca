"""The engines, each with its settings, and the suites in which they meet."""

from ctypes.util import find_library
from dataclasses import dataclass, field, replace

from ..common.workloads import ON_A_LARGE_MODEL, WORKLOADS, Workload
from ..peers import environments
from ..peers.environments import Environment
from ..peers.models import GEMMA, LARGE, LFM2, MIXTURE, QWEN_HYBRID, SMALL, SMOLLM3

FASTEST = "the fastest peer"


@dataclass(frozen=True, eq=False)
class Contender:
    name: str  # also that of its adapter
    label: str
    environment: Environment | None  # None: this interpreter's
    form: str  # of the checkpoint
    dtype: str
    lacks: frozenset[str] = frozenset()
    variables: dict[str, str] = field(default_factory=dict)  # {env} stands for the environment's folder
    speculates: bool = False
    for_single: "Contender | None" = None  # the same engine in a set-up that decodes one row faster

    def set_up_for(self, work: Workload) -> "Contender":
        return self.for_single if self.for_single and work.name == "single" else self

    def cannot(self, work: Workload) -> str | None:
        needs = {"beam search": work.beam_width > 1, "logit bias": work.bias_entries, "JSON schema": work.json}
        needs["sampling"] = work.sampled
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
    {"CT2_USE_EXPERIMENTAL_PACKED_GEMM": "1", "CT2_USE_MKL": "0"},
)
# Its packed products need MKL, which by default it uses on Intel's processors alone.
_CTRANSLATE2_MKL = replace(
    CTRANSLATE2, label="CTranslate2, MKL", variables=CTRANSLATE2.variables | {"CT2_USE_MKL": "1"}
)
ONNXRUNTIME = Contender("onnxruntime", "ONNX Runtime", environments.ONNXRUNTIME, "onnx-int4", "int4")

_HASWELL = "+avx,+avx2,+fma,+f16c,+bmi,+bmi2,+lzcnt,+popcnt,+sse4.2"
_INT8 = [
    replace(LOGITRY, dtype="int8"),
    replace(_LLAMACPP, form="gguf-q8_0", dtype="Q8_0"),
    replace(OPENVINO, form="openvino-int8", dtype="int8", variables={"OPENVINO_GROUP": "192"}),
    CTRANSLATE2,
    _CTRANSLATE2_MKL,
]
_OPENVINO_INT4 = replace(OPENVINO, form="openvino-int4", dtype="int4")
_INT4_PEERS = [
    _OPENVINO_INT4,
    replace(_OPENVINO_INT4, label="OpenVINO, integer products", variables={"OPENVINO_GROUP": "128"}),
    ONNXRUNTIME,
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
    rivals: tuple[str, ...] = (FASTEST,)  # whom Logitry is compared with: FASTEST, or a contender's name

    def joined_by(self, programs: dict[str, str]) -> "Suite":
        """Each `llama-batched-bench`, by its label, reads llama.cpp's file, where the suite has one."""
        lacks = frozenset({"beam search", "sampling", "JSON schema"})
        like = [each for each in self.contenders if each.name == "llamacpp" and not each.speculates]
        joining = [
            Contender("batched_bench", label, None, each.form, each.dtype, lacks, {"BATCHED_BENCH": command})
            for label, command in programs.items()
            for each in like
        ]
        return replace(self, contenders=[*self.contenders, *joining])


def _quartered(*names: str) -> list[Workload]:
    return [WORKLOADS[name].quartered() for name in names]


def _on_a_file(kind: str) -> list[Contender]:
    """Logitry and llama.cpp, on the same file."""
    return [replace(engine, form=f"gguf-{kind.lower()}", dtype=kind) for engine in (LOGITRY, _LLAMACPP)]


def _real_file(kind: str) -> Suite:
    rivals = FASTEST, "llamacpp"
    return Suite(f"SmolLM3-3B in {kind}", _on_a_file(kind), ON_A_LARGE_MODEL, SMOLLM3, rivals=rivals)


def _against_llamacpp(title: str, model: str) -> Suite:
    return Suite(f"{title}, 16-bit weights", [LOGITRY, LLAMACPP], _quartered(*_FOUR[:3]), model)


_NINE = ("single", "batch", "sample", "bias", "beam", "wide", "fanout", "json", "prefill")
_FOUR = ("single", "batch", "prefill", "beam")
_MAIN, _QUARTER = [WORKLOADS[name] for name in _NINE], _quartered("single", "batch", "beam")
_QUICK_TO_START = [LOGITRY, LLAMACPP, OPENVINO]

SUITES = {
    **{kind.lower(): _real_file(kind) for kind in ("Q4_K_M", "Q8_0", "Q2_K")},  # the last is half Q3_K
    "int4": Suite(
        "Qwen2.5-1.5B's shape, in Q4_0 and the peers' int4",
        [*_on_a_file("Q4_0"), *_INT4_PEERS],
        _quartered(*_FOUR),
        LARGE,
    ),
    "mixture-q4_k_m": Suite(
        "A small mixture of experts, in Q4_K_M", _on_a_file("Q4_K_M"), _quartered(*_FOUR[:3]), MIXTURE
    ),
    "16-bit": Suite(
        "SmolLM2-135M, 16-bit weights", [*_QUICK_TO_START, VLLM, TRANSFORMERS], [*_MAIN, WORKLOADS["long"]]
    ),
    "int8": Suite("SmolLM2-135M, 8-bit weights", _INT8, _MAIN),
    "large": Suite("Qwen2.5-1.5B's shape, 16-bit weights", [*_QUICK_TO_START, VLLM], _quartered(*_FOUR), LARGE),
    "gemma": _against_llamacpp("Gemma 3 1B's shape", GEMMA),
    "mixture": _against_llamacpp("A small mixture of experts", MIXTURE),
    "qwen3.5": _against_llamacpp("Qwen3.5-0.8B's shape", QWEN_HYBRID),
    "lfm2": _against_llamacpp("LFM2-350M's shape", LFM2),
    "avx2": Suite("SmolLM2-135M, AVX2 alone", _AVX2, _QUARTER),
    "speculating": Suite(
        "SmolLM2-135M, each engine with speculation on",
        [replace(engine, speculates=True) for engine in (LOGITRY, _LLAMACPP, OPENVINO, TRANSFORMERS)],
        [WORKLOADS["edit"]],
    ),
    "busy": Suite("SmolLM2-135M, beside a busy process", _QUICK_TO_START, _QUARTER[:2], competitor=True),
}
