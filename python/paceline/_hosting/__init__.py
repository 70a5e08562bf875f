"""What the Trainers of Transformers and Lightning both need to run as a job.

A whole fit is one loop over steps. The library's hooks, logging and evaluation are its outer body,
so they run once a step in every trainer, and what they change is kept state. Only the forward and
backward passes are in the inner loop.
"""
