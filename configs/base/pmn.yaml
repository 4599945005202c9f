# The paper's schedule: 60 separate epochs (0.1, then 0.01 from epoch 40), and 60 joint (0.005, then 1 % of it).
_BASE_: aligned.yaml
train:
  max_epoch: 120
  lr_scheduler: piecewise
haa:
  apart: 0.5
  warmup: 0.05
  lr_factors: [[0.3333, 0.1], [0.5, 0.05], [0.8333, 0.0005]]
