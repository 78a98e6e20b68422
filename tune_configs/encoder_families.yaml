# The paper's three families of encoders, as in its Figure 2.
job: adapt
data: [colored-mnist:red, colored-mnist:green]
settings:
  seeds: 8
space:
  family: [orthogonal, mlp, cnn]
