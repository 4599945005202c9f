# DINOv2-S for two CPU cores, as haa_small_v1 was trained.
_BASE_: shared.yaml
data:
  save_dir: log/haa_small
train:
  batch_size: 96
  max_epoch: 8
haa:
  backbone_lr_mult: 0.08
