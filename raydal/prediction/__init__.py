"""A run's saved predictor. Only `networks` and `storing` import PyTorch."""
