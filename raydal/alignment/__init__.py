"""The `align` job: find an affine map from one space of vectors, A, to another, B.

A typical use is to translate between the embeddings of two models, with or without pairs of rows
that are known to be the same item.

Start with `job.AlignJob.run`. `inputs` checks the vectors and reads the pairs, `methods` fits and
measures maps, and `summary` lists what a run reports. `mapping` applies a saved map to new rows,
without PyTorch.
"""
