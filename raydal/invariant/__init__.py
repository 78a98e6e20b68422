"""Joint Wasserstein invariance (Andéol et al. 2021)."""
