# The base of the recipes in this directory. projects/trained_models/build.py runs one, and packs the result.
_BASE_: ../base/transformer.yaml
model:
  name: haa_dinov2
data:
  sources: [market1501, cuhk03_labeled]
  targets: [market1501, market1501_dusk, market1501_upper, market1501_cut, market1501_occluded]
  transforms: [random_flip]
train:
  optim: muon
  batch_size: 128
haa:
  share_backbone: true
  brighten: true
  alignment: box
  localizer: joints
  fusion: visibility
  working_size: [168, 70]
  head_weight: 0.35
  apart: 0
  backbone_lr_mult: 0.06
  holdout: 50
  compare_fusion: [0.0001, 0.25, 0.35, 0.45]
  augmentations:
    - {name: framing, share: 0.5}
    - {name: occlusion, share: 0.35}
    - {name: cut, share: 0.3}
    - {name: colour, share: 0.6}
    - {name: blur, share: 0.15}
    - {name: darkness, share: 0.2}
