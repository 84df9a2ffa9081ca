"""The processor that the kernels are compiled for."""

import os
from dataclasses import dataclass

import llvmlite.binding as llvm


@dataclass(frozen=True)
class Target:
    triple: str
    cpu: str
    features: str  # as LLVM lists them: "+avx2,-avx512f"

    def has(self, feature: str) -> bool:
        return f"+{feature}" in self.features.split(",")

    @property
    def lanes(self) -> int:
        """Floats in a vector register."""
        return 16 if self.has("avx512f") else 8 if self.has("avx") else 4

    @property
    def registers(self) -> int:
        return 16 if self.triple.startswith("x86") and not self.has("avx512f") else 32

    @property
    def multiplies_bfloat16(self) -> bool:
        return self.has("avx512bf16")

    @property
    def has_vnni(self) -> bool:
        return self.has("avx512vnni") or (self.has("avxvnni") and self.lanes == 8)

    @property
    def lightly_prefetched_rows(self) -> int:
        """Up to this many rows, Zen 4 reads weights a fifth faster when most lines are left to its own prefetcher."""
        return 4 if self.cpu == "znver4" else 0

    def machine(self) -> llvm.TargetMachine:
        llvm.initialize_all_targets()
        llvm.initialize_all_asmprinters()
        return llvm.Target.from_triple(self.triple).create_target_machine(self.cpu, self.features, opt=3, jit=True)


def host_target() -> Target:
    """This processor, or the one that Numba has been told to compile for."""
    cpu, features = os.environ.get("NUMBA_CPU_NAME"), os.environ.get("NUMBA_CPU_FEATURES")
    if features is None:
        features = "" if cpu == "generic" else llvm.get_host_cpu_features().flatten()
    return Target(llvm.get_process_triple(), cpu or llvm.get_host_cpu_name(), features)
