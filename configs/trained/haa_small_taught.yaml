# haa_small's network, distilled from haa_base, for a GPU. It has not been run to completion.
_BASE_: shared.yaml
data:
  height: 224  # the teacher's size. The student shrinks each image to its working_size
  width: 98
  save_dir: log/haa_small_taught
train:
  batch_size: 256
  max_epoch: 150
haa:
  backbone_lr_mult: 0.15
  compile: always
  losses:
    - {name: distillation, teacher: haa_base, weight: 20}
