"""From members' `Predictions` to WOMP, the floor, the estimate, its range and the trust.

Start at `evaluation.evaluate`, which every job calls once. No model is seen here, only its outputs.
"""
