"""The `assess` job: score models that were trained elsewhere, by their predictions alone."""
