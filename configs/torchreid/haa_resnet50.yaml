# Only torchreid's own keys, for its unmodified scripts/main.py.
model:
  name: haa_resnet50
data:
  sources: [market1501]
  targets: [market1501]
  height: 384
  width: 128
  transforms: [random_flip, random_erase]
  save_dir: log/torchreid-haa_resnet50
sampler:
  train_sampler: RandomIdentitySampler
loss:
  name: triplet
  triplet: {margin: 1.2, weight_t: 1.0, weight_x: 1.0}
train:
  lr: 0.0003
  max_epoch: 90
  batch_size: 64
  lr_scheduler: multi_step
  stepsize: [40, 70]
