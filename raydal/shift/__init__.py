"""How the target differs from the source: `evidence.measure`, and then `rules.decide`."""
