# ADDA's game with CNN encoders. A trial starts with 4 members, and the better half get 8.
job: adapt
data: [colored-mnist:red, colored-mnist:green]
family: cnn
search: optuna
samples: 6
asha: {setting: seeds, rungs: [4, 8]}
space:
  cnn.encoder_lr: {low: 1e-5, high: 1e-3, log: true}
  cnn.discriminator_lr: {low: 1e-4, high: 3e-3, log: true}
  cnn.gradient_penalty: [0.1, 1, 10]
