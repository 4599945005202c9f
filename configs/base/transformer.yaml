# A short schedule for a pretrained transformer, at 12 x 5 patches of 14 pixels.
data:
  height: 168
  width: 70
  transforms: [random_flip, random_crop]
sampler:
  train_sampler: RandomIdentitySampler
loss:
  name: softmax
train:
  optim: adamw
  lr: 0.001
  weight_decay: 0.05
  max_epoch: 4
  batch_size: 48
  lr_scheduler: smooth_cosine
haa:
  backbone_lr_mult: 0.04  # on held-out identities, a higher rate degrades the pretrained features
  clip_grad: 5
  cosine_margin: 0.2
  weight_circle: 0.6
