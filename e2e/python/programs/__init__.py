"""Longer programs, which the tests run as jobs and as plain PyTorch."""
