"""Fit, apply and store each kind of `Model`, and predict new rows with a finished run.

Start at `predictor.py`. Only `networks.py` and the two embeddings import PyTorch.
"""
