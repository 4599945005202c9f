# The Partial Matching Net on ResNet-18, with HAA's losses and the circle loss.
_BASE_: base/haa.yaml
model: {name: pmn_pcb}
data:
  sources: [cropmarket1501_s25_o00]
  height: 192
  width: 64
  transforms: [random_flip]
train:
  lr: 0.0007
  max_epoch: 3
  lr_scheduler: cosine
haa:
  backbone: resnet18.tv_in1k
  last_stride: 2
  weight_circle: 0.25
