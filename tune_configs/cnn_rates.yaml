# ADDA's learning rates from MNIST to USPS, chosen by WOMP alone. USPS's labels only evaluate.
# The first value of the encoders' rate is the paper's. The members train for a third as long as
# those of the preset, so the sweep favours rates that learn fast.
job: adapt
data: [mnist, usps]
preset: figure-2
family: cnn
score: womp
settings:
  seeds: 4
  cnn.steps: 4000
space:
  cnn.encoder_lr: [1e-5, 1e-4, 1e-3]
