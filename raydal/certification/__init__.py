"""The `certify` job: a test of whether a data distribution has a linear symmetry.

A symmetry is a linear map that leaves the distribution unchanged. Without one, at most one linear
map can align another data set with this one (Gulrajani and Hashimoto 2022, section 3, called "the
paper" in this package).

Start with `certificate.algorithm_1`, then read `job.CertifyJob.run`, which calls the rest.

- Input: `splits` cuts the rows into independent samples, and `features` chooses their coordinates.
- The paper's subroutine MAP: `mappers`, built on `moments`, `mixture` and `likelihood`. `mapping`
  runs a mapper on the workers.
- Beyond the kept dimensions: `pairing` checks what PCA dropped, `growing` extends a map to more
  dimensions, and `label_bound` bounds the effect of a symmetry on labels.
- After a failure: `rival` searches for a symmetry and tests it with `two_sample`, and `sample_size`
  estimates the rows needed.
- Output: `verdict` decides, `diagnostics` and `conditions` add figures, and `records` fills in the
  `summary`.
- For other callers: `class_swaps` serves the `map` family, and `topics` makes example data.
"""
