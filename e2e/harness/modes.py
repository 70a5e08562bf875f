"""What the tests of the modes other than sync share."""

ADAM = {"algorithm": "adam", "lr": 0.1, "beta1": 0.9, "beta2": 0.999, "eps": 1e-4}
BLOCK = 4096  # Floats. Servers share a model in whole blocks.


def mode(name, **settings):
    if name in ("gradient", "delta"):
        return {"mode": "async", "async": {"push": name} | settings}
    return {"mode": name, name: settings}


def contributions(job):
    """Without their times."""
    pieces = [piece for line in job.out.ledger() for piece in line["contributions"]]
    return [{key: value for key, value in piece.items() if key != "seconds"} for piece in pieces]


def pair(a, b):
    return {"a": [a], "b": [b]}
