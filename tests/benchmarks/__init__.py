"""Benchmarks. They time things, so they are not tests: run them with `make bench`."""
