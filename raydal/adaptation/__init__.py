"""The `adapt` job: label a target with models of a source, and say how far to trust them.

Start at `job.AdaptJob.run`.
"""
