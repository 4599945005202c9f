# A short schedule at a small size, for ResNet-18 on a CPU.
_BASE_: haa.yaml
data:
  height: 192
  width: 64
  transforms: [random_flip, random_crop]
train:
  lr: 0.0004
  max_epoch: 10
  lr_scheduler: cosine
haa:
  backbone_lr_mult: 2.5  # on held-out identities, classifiers that learn faster than the backbone lose mAP
  cosine_margin: 0.2
  weight_circle: 0.6
  brighten: true
