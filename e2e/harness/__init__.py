"""Starts, watches and disturbs jobs, for the end-to-end tests and the benchmarks."""
