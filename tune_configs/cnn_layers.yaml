# Figure 3 of the identifiability paper: the depth of ADDA's CNN encoders, chosen by WOMP.
# A depth starts with 4 members, and the better half get 8.
job: adapt
data: [colored-mnist:red, colored-mnist:green]
family: cnn
settings:
  cnn.steps: 2000
asha: {setting: seeds, rungs: [4, 8]}
space:
  cnn.layers: [1, 2, 3, 4, 5]
