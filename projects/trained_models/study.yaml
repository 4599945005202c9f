# The format is described in ../plans.py.
peers:
  scale: cpu
  columns: &hard
    - market1501
    - market1501_dusk
    - market1501_upper
    - market1501_cut
    - market1501_occluded
    - partial_reid_multishot
    - partial_reid_occluded
  shared: {recipe: base/host, data.targets: *hard, test.dist_metric: cosine}
  rows:
    osnet_market1501: {label: "torchreid's OSNet x0.25, Market-1501", peer: osnet_x0_25_market1501.pth}
    osnet_msmt17: {label: "torchreid's OSNet x0.25, MSMT17", peer: osnet_x0_25_msmt17.pth}
    intel_0287: {label: Intel 0287, peer: person-reidentification-retail-0287.xml}
    intel_0277: {label: Intel 0277, peer: person-reidentification-retail-0277.xml}

shipped:
  scale: cpu
  columns: *hard
  shared:
    recipe: base/host
    haa.compare_fusion: [0.2, 0.25, 0.3, 0.35]
    data.targets:
      [market1501, market1501_black, market1501_dusk, market1501_upper, market1501_cut, market1501_occluded,
       partial_reid_multishot, partial_reid_occluded, partial_reid, partial_ilids]
  rows:
    small: {label: "`haa_small`", trained: haa_small_v2}
    base: {label: "`haa_base`", trained: haa_base_v2, haa.precision: int8}
    small_v1: {label: "`haa_small_v1`", trained: haa_small_v1, haa.compare_fusion: [0.25, 0.35, 0.45]}
    base_v1: {label: "`haa_base_v1`", trained: haa_base_v1, haa.precision: int8, haa.compare_fusion: [0.25, 0.3, 0.35]}

streams:
  scale: cpu
  columns: &streams [market1501, market1501_black, market1501_dusk, market1501_upper, market1501_cut, market1501_occluded]
  shared: {same_as: shipped-small}
  rows: &features
    gated: {label: With its gate}
    weight: {label: The queries' mean head-shoulder weight, feature: head_weight}
    fixed_20: {label: At a fixed 0.20, feature: fixed_20}
    fixed_25: {label: At a fixed 0.25, feature: fixed_25}
    fixed_30: {label: At a fixed 0.30, feature: fixed_30}
    fixed_35: {label: At a fixed 0.35, feature: fixed_35}
    global: {label: The global stream, feature: global}
    head: {label: The head-shoulder stream, feature: head_shoulder}

base_streams:
  scale: cpu
  columns: *streams
  shared: {same_as: shipped-base}
  rows: *features

single_shot:
  scale: cpu
  columns: [partial_reid, partial_ilids]
  rows:
    small: {label: "`haa_small`", same_as: shipped-small}
    base: {label: "`haa_base`", same_as: shipped-base}
    small_v1: {label: "`haa_small_v1`", same_as: shipped-small_v1}
    base_v1: {label: "`haa_base_v1`", same_as: shipped-base_v1}

dinov2:
  scale: cpu
  columns: &market [market1501, market1501_dusk, market1501_upper, market1501_cut, market1501_occluded]
  shared: {recipe: base/transformer, data.targets: *market, haa.brighten: true}
  rows:
    haa: {label: "`haa_dinov2`", model.name: haa_dinov2, haa.compare_fusion: [0.2, 0.4]}
    global: {label: its global stream, same_as: dinov2-haa, feature: global}
    head: {label: its head-shoulder stream, same_as: dinov2-haa, feature: head_shoulder}

bake:
  scale: gpu
  columns: &held [market1501, market1501_black, market1501_dusk, market1501_upper, market1501_cut, market1501_occluded, cuhk03_labeled]
  shared: &short
    {recipe: trained/shared, data.sources: [market1501], data.targets: *held, haa.holdout: 150, train.max_epoch: 8}
  rows:
    small: {label: "DINOv2-S, Muon at 6e-5"}
    faster: {label: at 1.5e-4, haa.backbone_lr_mult: 0.15}
    control:
      label: "6e-5, no head-shoulder stream"
      <<: &one_stream
        {model.name: dinov2_global, haa.share_backbone: null, haa.localizer: null, haa.fusion: null,
         haa.head_weight: null, haa.apart: null, haa.compare_fusion: null}
    base:
      label: "DINOv2-B with adapters, Muon at 2e-4"
      <<: &adapted {haa.backbone: vit_base_patch14_dinov2.lvd142m, haa.dim: 768, haa.adapter_rank: 40}
      haa.backbone_lr_mult: 0.2
    base_faster: {<<: *adapted, label: at 6e-4, haa.backbone_lr_mult: 0.6}
    taught:
      label: "DINOv2-S at 1.5e-4, taught by DINOv2-B"
      haa.backbone_lr_mult: 0.15
      haa.losses: [{name: distillation, teacher: log/trained_models/bake-base/model.pth, weight: 20}]
