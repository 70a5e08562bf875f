"""Comparing a job's model with its reference."""

import torch


def check_close(state, expected):
    """Two state_dicts have the same keys, shapes and types, and values within 1e-4."""
    torch.testing.assert_close(dict(state), dict(expected), rtol=0, atol=1e-4)
    floats = {name for name, value in expected.items() if value.is_floating_point()}
    differences = [(state[name] - expected[name]).abs().flatten().float() for name in floats]
    print("The largest difference is", torch.cat(differences).max().item())
