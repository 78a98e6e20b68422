"""Certificates that a distribution has no symmetry (Gulrajani and Hashimoto 2022, section 3)."""
