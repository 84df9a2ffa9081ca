"""What the benchmarks share: workloads, timing and reports."""
