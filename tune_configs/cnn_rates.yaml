# ADDA's learning rate from MNIST to USPS, chosen by WOMP alone. USPS's labels only evaluate.
# The first value is the paper's. With a third of the preset's steps, no trial aligns the domains.
job: adapt
data: [mnist, usps]
preset: figure-2
family: cnn
score: womp
settings:
  seeds: 8
space:
  cnn.encoder_lr: [1e-5, 1e-4, 3e-4, 1e-3]
