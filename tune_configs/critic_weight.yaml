# The critic's weight, over the range that the invariance paper gives.
job: invariant
data: [mnist, svhn]
settings:
  labels: 3000
space:
  critic.weight: [0.1, 0.2, 0.5, 1]
