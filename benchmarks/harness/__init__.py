"""What the benchmarks share: the jobs, the race between engines, and its report."""
