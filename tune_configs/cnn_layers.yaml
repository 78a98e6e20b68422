# Figure 3 of the identifiability paper: the depth of ADDA's CNN encoders, chosen by WOMP.
job: adapt
data: [colored-mnist:red, colored-mnist:green]
family: cnn
settings:
  seeds: 8
space:
  cnn.layers: [1, 2, 3, 4, 5]
