"""What several families share: the problem, its views, class priors, and the networks."""
