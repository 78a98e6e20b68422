# Figure 3 of the identifiability paper: the depth of ADDA's CNN encoders, chosen by WOMP.
# Colored MNIST converges in half the steps that USPS needs.
job: adapt
data: [colored-mnist:red, colored-mnist:green]
preset: figure-2
family: cnn
settings:
  seeds: 4
  rows: 10000
  cnn.steps: 6000
space:
  cnn.layers: [1, 2, 4]
