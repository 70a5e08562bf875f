"""What every framework shares. It needs NumPy and libpaceline, and nothing else."""
