"""From checked domains to the tensors that a job's methods take: samples, folds and splits."""
