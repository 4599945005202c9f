# Fine-tuning at a low learning rate. Without a config file, the batch size and the epochs depend on the data.
data:
  transforms: [random_flip, random_crop]
sampler:
  train_sampler: RandomIdentitySampler
loss:
  name: triplet  # with both weights at 0, no new classifier disturbs the features: only the circle loss applies
  triplet:
    weight_t: 0
    weight_x: 0
train:
  optim: adamw
  lr: 0.0001
  weight_decay: 0
  max_epoch: 10
  batch_size: 48
  lr_scheduler: smooth_cosine
haa:
  backbone_lr_mult: 0.2
  apart: 0
  clip_grad: 5
  weight_circle: 1
  keep_better: true
  augmentations: [{name: occlusion, share: 0.25}, {name: cut, share: 0.15}, {name: darkness, share: 0.1}]
