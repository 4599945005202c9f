# LoRA on DINOv2-B, for a GPU. It has not been run to completion.
_BASE_: shared.yaml
data:
  height: 252
  width: 112
  save_dir: log/haa_adapters
train:
  max_epoch: 60
haa:
  backbone: vit_base_patch14_dinov2.lvd142m
  dim: 768
  adapter_rank: 40
  working_size: [252, 112]
  backbone_lr_mult: 0.3
  drop_path: 0.1
  compile: always
