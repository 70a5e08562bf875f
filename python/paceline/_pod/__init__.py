"""What runs in a worker's pod before the worker does."""
