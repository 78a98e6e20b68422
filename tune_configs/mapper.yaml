# The adversarial mapper, tuned on the first split alone. The best settings then certify all rows.
job: certify
data: mnist
search: random
samples: 8
settings:
  mapper: adversarial
  whiten: once
  dim: 8
  adversarial.copies: 1
asha: {setting: restarts, rungs: [32, 128]}
space:
  adversarial.lr: {low: 2e-3, high: 5e-2, log: true}
  adversarial.discriminator_lr: {low: 5e-4, high: 2e-2, log: true}
  adversarial.gradient_penalty: [0.01, 0.1, 1]
