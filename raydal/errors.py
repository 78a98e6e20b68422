"""The two ways in which a job fails."""


class InputError(ValueError):
    """The data, settings or flags cannot be used. The message names the cause in one line."""


class JobError(RuntimeError):
    """The input was good, but the job could not finish."""
