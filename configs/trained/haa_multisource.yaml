# Fine-tunes haa_small_v2 on six datasets. projects/trained_models/dataset_tables.py writes the CSV files.
_BASE_: shared.yaml
model:
  name: haa_small_v2
  load_weights: haa_small_v2
data:
  sources: [log/tables/six_sources.csv]
  targets: [log/tables/prid_validation.csv, log/tables/caviar_validation.csv, log/tables/market1501_validation.csv]
  save_dir: log/haa_multisource
train:
  lr: 0.0007
  batch_size: 96
  max_epoch: 2
haa:
  holdout: 0
  head_weight: 0.3
  imprint: true
  warmup: 0.03
  backbone_lr_mult: 0.08
  frozen_blocks: 4
  lookalikes: 5
  compare_fusion: []
