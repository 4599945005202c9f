# Fine-tunes haa_small_v1 at nearly twice the tokens, as haa_base_v1 was trained.
_BASE_: shared.yaml
model:
  name: haa_small_v1
  load_weights: haa_small_v1
data:
  height: 224
  width: 98
  save_dir: log/haa_base
train:
  batch_size: 64
  max_epoch: 2
haa:
  working_size: [224, 98]
  head_weight: 0.3
  imprint: true
  warmup: 0.05
  backbone_lr_mult: 0.08
  compare_fusion: [0.0001, 0.2, 0.25, 0.3, 0.35]
