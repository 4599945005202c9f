# The defaults of torchreid's own models when no config file is given.
data:
  transforms: [random_flip, random_crop, random_erase]
train:
  lr: 0.0005
  max_epoch: 60
  batch_size: 64
  lr_scheduler: cosine
