# Only torchreid's own keys, for its unmodified scripts/main.py.
model:
  name: haa_resnet18
data:
  sources: [market1501]
  targets: [market1501]
  height: 192
  width: 64
  transforms: [random_flip]
  save_dir: log/torchreid-haa_resnet18
sampler:
  train_sampler: RandomIdentitySampler
loss:
  name: triplet
  triplet: {margin: 1.2, weight_t: 1.0, weight_x: 1.0}
train:
  lr: 0.0005
  max_epoch: 10
  batch_size: 64
  lr_scheduler: cosine
