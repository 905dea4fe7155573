"""The files that other benchmarks expect of a system."""
