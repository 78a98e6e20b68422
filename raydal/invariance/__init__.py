"""The `invariant` job: one classifier for several domains, with features that hide the domain.

The method minimises the Wasserstein distance between the domains' joint distributions of features
and labels (Andéol et al. 2021, called "the paper" in this package).

Start with `training.losses`, which is the paper's equation 9, then read `job.InvariantJob.run`.

- Input: `problem` brings the domains into one format and holds out rows, and `batches` draws the
  rows of each step.
- The method: `critics` estimate the distance, and `training` minimises it.
- Evaluation: `measures` has the exact distance and the paper's theorems, and `relevance` explains
  predictions.
- Running: `model` has the functions that workers run, and `units` hands them out.
- Output: `records` fills in the `summary`, and `explanations` makes the tables and images.
"""
