"""Data-parallel training in several processes, under `mpiexec` (docs/cluster.md)."""
