# The format is described in ../plans.py.
best:
  scale: cpu
  columns: &colours [market1501, market1501_black, market1501_white]
  shared:
    recipe: haa_resnet18_market1501_long
    data.targets: *colours
    haa.compare_fusion: [0.35, 0.5]
  rows:
    haa_resnet18: {label: "HAA, long recipe"}
    global: {label: "its global stream", same_as: best-haa_resnet18, feature: global}
    head: {label: "its head-shoulder stream", same_as: best-haa_resnet18, feature: head_shoulder}
    concat: {label: "its streams concatenated", same_as: best-haa_resnet18, feature: fixed_50}
    fixed: {label: "its streams at a fixed weight of 0.35", same_as: best-haa_resnet18, feature: fixed_35}
    control: {label: Matched control, model.name: resnet18_global, haa.head_weight: null}

cpu:
  scale: cpu
  columns: *colours
  published: "Paper: Black-reID, ResNet-50"
  shared: &plain
    recipe: base/haa
    model.name: haa_resnet18
    data.targets: *colours
    data.height: 192
    data.width: 64
    train.max_epoch: 10
    <<: &schedule
      data.transforms: [random_flip, random_crop]
      train.lr: 0.0004
      train.lr_scheduler: cosine
      haa.backbone_lr_mult: 2.5
  rows:
    control:
      label: Matched control
      model.name: resnet18_global
      data.targets: &conditions [market1501, market1501_black, market1501_white, market1501_dark]
      published: 70.8 / 80.9
    haa_resnet18: {label: "HAA, small head crop"}
    global: {label: its global stream, same_as: cpu-haa_resnet18, feature: global}
    head: {label: its head-shoulder stream, same_as: cpu-haa_resnet18, feature: head_shoulder}
    full_crop:
      label: HAA, full-size head crop
      data.targets: *conditions
      haa.head_crop: [1.0, 1.0]
      haa.compare_fusion: [0.4, 0.5]
      published: 79.0 / 86.7
    full_global: {label: its global stream, same_as: cpu-full_crop, feature: global, published: 78.6 / 86.4}
    full_head: {label: its head-shoulder stream, same_as: cpu-full_crop, feature: head_shoulder, published: 44.8 / 51.5}

default:
  scale: cpu
  columns: *colours
  shared: {recipe: haa_resnet18_market1501_cpu, data.targets: *colours, haa.compare_fusion: [0.4, 0.5]}
  rows:
    haa_resnet18: {label: HAA}
    control: {label: Matched control, model.name: resnet18_global}

dinov2:
  scale: cpu
  columns: &kinds [market1501, market1501_black, market1501_dusk, market1501_upper, market1501_cut]
  shared:
    recipe: trained/shared
    data.sources: [market1501]
    data.targets: *kinds
    train.optim: adamw
    train.batch_size: 48
    train.max_epoch: 1
    haa.holdout: 200
    haa.augmentations:
      [{name: framing, share: 0.3}, {name: cut, share: 0.25}, {name: colour, share: 0.5}, {name: darkness, share: 0.15}]
  rows:
    control:
      label: Matched control
      <<: {model.name: dinov2_global, haa.share_backbone: null, haa.localizer: null, haa.fusion: null,
           haa.head_weight: null, haa.apart: null, haa.compare_fusion: null}
    haa: {label: "HAA, with its gate"}
    fixed_25: {label: at a fixed 0.25, same_as: dinov2-haa, feature: fixed_25}
    fixed_35: {label: at a fixed 0.35, same_as: dinov2-haa, feature: fixed_35}
    fixed_45: {label: at a fixed 0.45, same_as: dinov2-haa, feature: fixed_45}
    global: {label: its global stream, same_as: dinov2-haa, feature: global}

dark:
  scale: cpu
  columns: [market1501_dark]
  shared: {recipe: base/haa, model.name: haa_resnet18, data.targets: [market1501_dark], haa.compare_fusion: [0.4]}
  rows:
    control: {label: "Matched control, 10 epochs", same_as: cpu-control}
    full_crop: {label: "HAA, 10 epochs, full-size head crop", same_as: cpu-full_crop}
    full_brighten: {label: The same weights with automatic exposure, weights_of: cpu-full_crop, data.height: 192, data.width: 64, haa.head_crop: [1.0, 1.0], haa.brighten: true}
    plain: &rescored {label: "HAA, 10 epochs, small head crop", weights_of: cpu-haa_resnet18, data.height: 192, data.width: 64}
    brighten: {<<: *rescored, label: The same weights with automatic exposure, haa.brighten: true}
    best: {label: "HAA, long recipe", recipe: haa_resnet18_market1501_long, weights_of: best-haa_resnet18}

ladder:
  scale: cpu
  columns: &lit [market1501, market1501_dark, market1501_night]
  shared:
    recipe: base/haa
    model.name: resnet18_global
    data.targets: *lit
    haa.last_stride: 2
    <<: &short
      data.height: 128
      data.width: 64
      train.max_epoch: 4
      haa.holdout: 250
  rows:
    paper: {label: "1. The paper's recipe", train.stepsize: [2, 3]}
    cosine: {<<: *schedule, label: "2. Cosine schedule, faster backbone, crops for erasing"}
    circle: &circle {<<: *schedule, label: "3. As 2, with the circle loss", haa.weight_circle: 0.25}
    batch32: {<<: *circle, label: "4. As 3, in batches of 32", train.batch_size: 32}
    a1: {<<: *circle, label: "5. As 3, from `resnet18.a1_in1k`", haa.backbone: resnet18.a1_in1k}
    brighten: {<<: *circle, label: "6. As 3, scored with automatic exposure", weights_of: ladder-circle, haa.brighten: true}
    low_light: &low {<<: *circle, label: "7. As 6, with low-light training", haa.brighten: true, haa.low_light: 0.2}
    tall: {<<: *low, label: "8. As 7, at 192x64", data.height: 192}
    growing: {<<: *low, label: "9. As 7, the last epoch at 192x96", data.height: 192, data.width: 96, haa.small_first: 0.7}
    cosface: &cosface {<<: *circle, label: "10. As 3, with CosFace and more circle loss", haa.cosine_margin: 0.2, haa.weight_circle: 0.6}
    long: &long {<<: *cosface, label: "11. As 10, for 12 epochs", train.max_epoch: 12}
    erasing: &erasing {<<: *long, label: "12. As 11, with erasing", data.transforms: [random_flip, random_crop, random_erase]}

ablations:
  scale: cpu
  columns: *conditions
  published: &paper "Paper: Black-reID, ResNet-50"
  shared:
    <<: [*short, *schedule]
    recipe: base/haa
    model.name: haa_resnet18
    data.targets: *conditions
    haa.weight_circle: 0.25
    haa.brighten: true
    haa.gate_lr: 0.02
    haa.compare_fusion: &weights [0.3, 0.35, 0.4, 0.45, 0.5]
  rows:
    haa: {label: "HAA: adaptive, GeM, HLL, small crop", published: 79.0 / 86.7}
    seed2: {label: "the same, seed 2", train.seed: 2}
    seed3: {label: "the same, seed 3", train.seed: 3}
    control: {label: Matched control, model.name: resnet18_global, published: 70.8 / 80.9}
    pcb_p6: &pcb
      label: "torchreid's `pcb_p6` (ResNet-50)"
      model.name: pcb_p6
      loss.name: softmax
      haa.backbone_lr_mult: null
      haa.weight_circle: null
      haa.brighten: null
      published: 73.4 / 83.2
    pcb_triplet: {<<: *pcb, label: "the same, with the triplet loss", loss.name: triplet, published: ""}
    global: {label: Global stream alone, same_as: ablations-haa, feature: global, published: 78.6 / 86.4}
    head: {label: Head-shoulder stream alone, same_as: ablations-haa, feature: head_shoulder, published: 44.8 / 51.5}
    concat: {label: Streams concatenated, same_as: ablations-haa, feature: fixed_50, published: 78.3 / 86.2}
    slow_gate: {label: Gate at the other layers' learning rate, haa.gate_lr: null}
    late_join: {label: Streams joined in the last epoch only, haa.apart: 1.0}
    late_global: {label: its global stream, same_as: ablations-late_join, feature: global}
    gap: &gap {label: GAP, haa.pooling: gap, published: 75.2 / 82.7}
    gmp: &gmp {label: GMP, haa.pooling: gmp, published: 77.3 / 85.3}
    fixed_box: &box {label: A fixed box for the HLL, haa.localizer: fixed}
    full_crop: {label: Full-size head crop, haa.head_crop: [1.0, 1.0]}
    cosface: {label: CosFace and more circle loss, haa.cosine_margin: 0.2, haa.weight_circle: 0.6}

gate:
  scale: cpu
  columns: *conditions
  rows:
    slow: {label: "Mean head-shoulder weight, slow gate", same_as: ablations-slow_gate, feature: head_weight}
    fast: {label: "Mean head-shoulder weight, `gate_lr` 0.02", same_as: ablations-haa, feature: head_weight}
    adaptive: {label: Scores with that gate, same_as: ablations-haa}
    "30": {label: at a fixed 0.30, same_as: ablations-haa, feature: fixed_30}
    "35": {label: at a fixed 0.35, same_as: ablations-haa, feature: fixed_35}
    "40": {label: at a fixed 0.40, same_as: ablations-haa, feature: fixed_40}
    "45": {label: at a fixed 0.45, same_as: ablations-haa, feature: fixed_45}
    cosface: {label: "With CosFace: mean weight, `gate_lr` 0.02", same_as: ablations-cosface, feature: head_weight}
    cosface_adaptive: {label: Scores with that gate, same_as: ablations-cosface}
    cosface_35: {label: at a fixed 0.35, same_as: ablations-cosface, feature: fixed_35}

gpu:
  scale: gpu
  columns: *conditions
  published: Published on Market-1501
  shared: {data.targets: *conditions, haa.compare_fusion: *weights}
  rows:
    best: {label: "`haa_mgn_fast`, best recipe", recipe: haa_mgn_market1501_best, published: "90.3 / 96.3 (fast-reid SBS R101-ibn)"}
    quick: {label: "the same, 40 epochs", recipe: haa_mgn_market1501_best, train.max_epoch: 40}
    haa_mgn: {label: "`haa_mgn`", recipe: haa_mgn_market1501, published: 89.5 / 95.8}
    mgn: {label: "`mgn`", recipe: haa_mgn_market1501, model.name: mgn, published: 86.9 / 95.7}
    haa_resnet50: {label: "`haa_resnet50`", recipe: haa_resnet50_market1501, published: 85.6 / 94.2}
    control: {label: "`resnet50_global`", recipe: haa_resnet50_market1501, model.name: resnet50_global, published: 84.6 / 93.3}

gpu_ablations:
  scale: gpu
  columns: *conditions
  published: *paper
  shared: {recipe: haa_resnet50_market1501, data.targets: *conditions}
  rows:
    pcb_p6: *pcb
    global: {label: Global stream alone, same_as: gpu-haa_resnet50, feature: global, published: 78.6 / 86.4}
    head: {label: Head-shoulder stream alone, same_as: gpu-haa_resnet50, feature: head_shoulder, published: 44.8 / 51.5}
    concat: {label: Trained with the streams concatenated, haa.fusion: concat, published: 78.3 / 86.2}
    gap: *gap
    gmp: *gmp
    global_gem: {label: GeM in the global stream, haa.global_pooling: gem}
    fixed_box: *box
    small_crop: {label: Small head crop, model.name: haa_resnet50_fast}
