"""ADDA ensembles and the worst case over maps (Gulrajani and Hashimoto 2022, section 4)."""
