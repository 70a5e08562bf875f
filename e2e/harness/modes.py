"""What the tests of the modes other than sync share."""

from e2e.harness import jobs

ADAM = {"algorithm": "adam", "lr": 0.1, "beta1": 0.9, "beta2": 0.999, "eps": 1e-4}
BLOCK = 4096  # Floats. Servers share a model in whole blocks.


def mode(name, **settings):
    if name in ("gradient", "delta"):
        return {"mode": "async", "async": {"push": name} | settings}
    return {"mode": name, name: settings}


def kinds(**spec):
    """A synthetic job for each strategy and each mode."""
    return {
        "ps": jobs.synthetic(**spec),
        "allreduce": jobs.synthetic(servers=0, **spec),
        "hybrid": jobs.with_tables("hybrid", **spec),
        "gradient": jobs.synthetic(**mode("gradient"), **spec),
        "delta": jobs.synthetic(**mode("delta"), **spec),
        "easgd": jobs.synthetic(**mode("easgd", period=3), **spec),
        "diloco": jobs.synthetic(**mode("diloco", period=2), **spec),
    }


def contributions(job):
    """Without their times."""
    pieces = [piece for line in job.out.ledger() for piece in line["contributions"]]
    return [{key: value for key, value in piece.items() if key != "seconds"} for piece in pieces]


def pair(a, b):
    return {"a": [a], "b": [b]}
