class UsageError(RuntimeError):
    """The program asks for what a job cannot honour. It is not started again."""
