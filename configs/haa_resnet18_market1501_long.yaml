# The CPU recipe for twice as long, with erasing.
_BASE_: base/cpu.yaml
model: {name: haa_resnet18}
data:
  sources: [market1501]
  transforms: [random_flip, random_crop, random_erase]
train: {lr: 0.0008, max_epoch: 21}
haa: {head_weight: 0.35}
