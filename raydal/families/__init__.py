"""The ways to make members. `contract.py` says what a `Family` is, and `choice.py` lists them.

`classical.py`, `networks.py` and `unmatched.py` declare the built-in families without importing
PyTorch. Their networks are trained by `shared_encoder.py`, `adda.py` and `maps.py`.
"""
