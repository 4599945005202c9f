# The HAA paper's recipe: a separate stage of 50 epochs, then a joint stage of 40.
data:
  height: 384
  width: 128
  transforms: [random_flip, random_erase]
sampler:
  train_sampler: RandomIdentitySampler
loss:
  name: triplet
  triplet: {margin: 1.2, weight_t: 1.0, weight_x: 1.0}
train:
  optim: adam
  lr: 0.0003
  weight_decay: 0.0005
  max_epoch: 90
  batch_size: 64
  lr_scheduler: multi_step
  stepsize: [40, 70]
