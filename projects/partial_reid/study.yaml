# The format is described in ../plans.py.
market1501:
  scale: cpu
  columns: [cropmarket1501_s25_o00]
  shared: &budget
    recipe: base/haa
    data.sources: [cropmarket1501_s25_o00]
    data.height: 192
    data.width: 64
    data.transforms: [random_flip]
    train.lr: 0.0007
    train.lr_scheduler: cosine
    train.max_epoch: 3
    haa.backbone: resnet18.tv_in1k
    haa.last_stride: 2
  rows:
    resize: &resize {label: Resized PCB, model.name: pcb}
    learned: &learned {label: Learned alignment, model.name: aligned_pcb}
    true_alignment: {label: True alignment, model.name: pcb, data.sources: [cropmarket1501_s25_o00_true]}
    completed: {label: Hallucinated input alone, same_as: market1501-hallucination, feature: completed}
    hallucination: &pmn {label: "Two extractors (`pmn_pcb`)", model.name: pmn_pcb}

best:
  scale: cpu
  columns: [cropmarket1501_s25_o00]
  shared: {recipe: pmn_pcb_cropmarket1501_cpu}
  rows:
    resize: *resize
    aligned: {label: The aligned extractor alone, same_as: best-hallucination, feature: aligned}
    hallucination: *pmn

method:
  scale: cpu
  columns: [cropmarket1501_s25_o00]
  shared: &short {<<: *budget, train.max_epoch: 2, haa.holdout: 300}
  rows:
    joints: {label: "1. Alignment by joints, as in the paper", model.name: aligned_pcb, haa.alignment: joints}
    box: {label: 2. Alignment by the regressed box, same_as: sweep-pcb_learned-cropmarket1501_s25_o00}
    circle: {label: "3. As 2, with the circle loss", model.name: aligned_pcb, haa.weight_circle: 0.25}

sweep:
  scale: cpu
  sweep: [cropmarket1501_s25_o00, cropmarket1501_s25_o25, cropmarket1501_s25_o50, cropmarket1501_s50_o00, cropmarket1501_s50_o50]
  shared: *short
  rows:
    boxes: &boxes {label: The crop's box alone, boxes_only: true}
    pcb_resize: {label: "PCB, resized", model.name: pcb}
    pcb_learned: {label: "PCB, learned alignment", model.name: aligned_pcb, haa.alignment: box}
    pcb_true: {label: "PCB, true alignment", model.name: pcb, suffix: _true}
    global_resize: {label: "Global, resized", model.name: resnet18_global}
    global_learned: {label: "Global, learned alignment", model.name: resnet18_global, haa.alignment: box}
    global_true: {label: "Global, true alignment", model.name: resnet18_global, suffix: _true}

seen:
  scale: cpu
  columns: [cropmarket1501_s25_o00]
  shared: *short
  rows:
    learned: {<<: *learned, label: "Learned alignment, people whom the aligner trained on"}
    true_alignment: &true {label: "True alignment, the same", model.name: pcb, data.sources: [cropmarket1501_s25_o00_true]}
    learned_test: {<<: *learned, label: "Learned alignment, the test set", weights_of: seen-learned, haa.holdout: null}
    true_test: {<<: *true, label: "True alignment, the test set", weights_of: seen-true_alignment, haa.holdout: null}

cuhk03:
  scale: cpu
  columns: [cropcuhk03_s25_o00]
  shared: {<<: *budget, data.sources: [cropcuhk03_s25_o00]}
  rows:
    resize: *resize
    learned: *learned
    true_alignment: {label: True alignment, model.name: pcb, data.sources: [cropcuhk03_s25_o00_true]}
    completed: {label: Hallucinated input alone, same_as: cuhk03-hallucination, feature: completed}
    hallucination: *pmn

real:
  scale: cpu
  columns: &real [partial_reid, partial_reid_multishot, partial_ilids]
  published: "Paper: rank-1 on Partial-REID"
  shared:
    recipe: base/transformer
    data.sources: [market1501]
    data.targets: *real
    data.transforms: [random_flip]
    train.max_epoch: 1
    haa.backbone: vit_small_patch14_dinov2.lvd142m
    haa.backbone_lr_mult: 0.06
    haa.augmentations: [{name: cut, share: 0.35}, {name: colour, share: 0.5}]
  rows:
    resize: *resize
    box: {label: Aligned by the regressed box, same_as: real-hallucination, feature: aligned}
    joints:
      label: "The same weights, aligned by joints"
      <<: {weights_of: real-hallucination, model.name: pmn_pcb, haa.alignment: joints, feature: aligned}
    completed: {label: Hallucinated input alone, same_as: real-hallucination, feature: completed}
    plain: {label: Two extractors without hallucination, model.name: pmn_pcb, haa.hallucinate: false}
    hallucination: {<<: *pmn, published: "50, and 63 aligned by hand"}
    lent:
      label: "`pmn_pcb` on the backbone of `haa_small_v1`"
      <<: {model.name: pmn_pcb, model.load_weights: haa_small_v1, data.sources: [cuhk03_labeled], haa.backbone_lr_mult: 0.02}

gpu:
  scale: gpu
  sweep: [cropcuhk03_s25_o00, cropcuhk03_s25_o25, cropcuhk03_s25_o50, cropcuhk03_s50_o00, cropcuhk03_s50_o50]
  shared: {recipe: base/aligned}
  rows:
    best:
      label: "`pmn_pcb`, best recipe"
      recipe: base/haa
      model.name: pmn_pcb
      data.transforms: [random_flip]
      train.lr_scheduler: cosine
      haa.weight_circle: 0.25
    boxes: *boxes
    pcb_resize: {label: "PCB, resized", model.name: pcb}
    pcb_learned: {label: "PCB, learned alignment", model.name: aligned_pcb}
    pcb_true: {label: "PCB, true alignment", model.name: pcb, suffix: _true}
    global_resize: {label: "Global, resized", model.name: resnet50_global}
    global_learned: {label: "Global, learned alignment", model.name: aligned_resnet50}
    global_true: {label: "Global, true alignment", model.name: resnet50_global, suffix: _true}
    completed: {label: Hallucinated input alone, model.name: aligned_pcb, haa.hallucinate: true}
    hallucination: {<<: *pmn, recipe: base/pmn}
