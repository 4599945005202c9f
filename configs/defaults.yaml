# Every key of `haa train` and `haa test` with its default, as `haa info --settings` prints them.
# Each model option is also a key under `haa`, such as haa.pooling or haa.backbone_weights.
model:
  name: haa_resnet50              # see `haa info`; with load_weights or resume, that file's
  pretrained: true                # initialize the backbone with its pretrained weights
  load_weights: ''                # a trained model to fine-tune; for `haa test`, the model to evaluate
  resume: ''                      # a checkpoint from another directory or from a torchreid engine
data:
  type: image                     # or video: train and evaluate on tracklets
  root: ''                        # default: $HAA_DATA, or else reid-data
  sources: [market1501]           # registered names, directories or CSV files
  targets: []                     # default: the sources; `hard` stands for all the corrupted-query protocols
  workers: 4                      # threads that decode training images, or processes of torchreid's loader
  split_id: 0                     # index of the split to use
  height: 256                     # with load_weights or resume, that file's
  width: 128                      # with load_weights or resume, that file's
  combineall: false               # also train on the sources' test identities
  transforms: [random_flip]       # also: random_crop, random_patch, color_jitter, random_erase
  k_tfm: 1                        # augmented copies of each image in a batch
  norm_mean: [0.485, 0.456, 0.406] # any other value replaces the backbone's own normalization
  norm_std: [0.229, 0.224, 0.225] # as norm_mean
  save_dir: ''                    # default: log/<model>-<sources>
  load_train_targets: false       # not supported
market1501:
  use_500k_distractors: false     # add the distractors in its images/ to the gallery
cuhk03:
  labeled_images: false           # labeled instead of detected boxes
  classic_split: false            # the classic instead of the new protocol
  use_metric_cuhk03: false        # single-shot CMC, on any dataset
sampler:
  train_sampler: RandomSampler    # any of torchreid's
  train_sampler_t: RandomSampler  # not supported
  num_instances: 4                # images per identity
  num_cams: 1                     # cameras per batch
  num_datasets: 1                 # sources per batch
video:
  seq_len: 15                     # frames per tracklet
  sample_method: evenly           # or random, in training
  pooling_method: avg             # always a mean, weighted by how well the frames agree
train:
  optim: adam                     # also: amsgrad, sgd, rmsprop, radam, and haa-plugin's adamw and muon, which do not decay norms and biases
  lr: 0.0003                      # the learning rate
  weight_decay: 0.0005            # as the optimizer defines it
  max_epoch: 60                   # increase it to extend a finished run
  start_epoch: 0                  # number of epochs to skip
  batch_size: 32                  # total over all processes
  fixbase_epoch: 0                # epochs in which only open_layers are trained
  open_layers: [classifier]       # direct children of the model
  staged_lr: false                # train all but new_layers at base_lr_mult
  new_layers: [classifier]        # direct children of the model
  base_lr_mult: 0.1               # relative to lr
  lr_scheduler: single_step       # also: multi_step, cosine, and haa-plugin's smooth_cosine (updated every step) and piecewise
  stepsize: [20]                  # epochs at which the learning rate decays
  gamma: 0.1                      # the decay factor
  print_freq: 20                  # steps between loss checks and TensorBoard points
  seed: 1                         # seed of every random generator
sgd:
  momentum: 0.9                   # also for rmsprop
  dampening: 0.0                  # dampening of the momentum
  nesterov: false                 # Nesterov's momentum
rmsprop:
  alpha: 0.99                     # decay rate of the mean squared gradient
adam:
  beta1: 0.9                      # decay rate of the mean gradient
  beta2: 0.999                    # decay rate of the mean squared gradient
loss:
  name: softmax                   # or triplet
  softmax:
    label_smooth: true            # label smoothing of 0.1
  triplet:
    margin: 0.3                   # margin of the triplet loss
    weight_t: 1.0                 # weight of the triplet loss
    weight_x: 0.0                 # weight of the identity loss
test:
  dist_metric: euclidean          # or cosine
  normalize_feature: false        # L2-normalize the features, as haa-plugin's models always do
  ranks: [1, 5, 10, 20]           # the ranks of the CMC curve to report
  rerank: false                   # k-reciprocal re-ranking
  flip: false                     # haa-plugin: average the features of each image and of its horizontal flip
  tracklets: false                # haa-plugin: pool the images of each identity, camera and track, and rank those
  batch_size: 100                 # maximum batch size of feature extraction
  evaluate: false                 # makes `haa train` act as `haa test`
  eval_freq: -1                   # if positive, epochs between intermediate evaluations
  start_eval: 0                   # first epoch of intermediate evaluation
  visrank: false                  # draw each query with its matches
  visrank_topk: 10                # matches drawn per query
haa:
  apart: 0.5555555555555556       # fraction of the epochs in which two streams train separately
  warmup: 0.1                     # fraction of the run over which the learning rate rises from 1 %
  weight_clothing: 1.0            # weight of the black or not-black loss
  clothing_csv: ''                # path and clothing columns; overrides the datasets' labels
  weight_circle: 0.0              # weight of the circle loss on the retrieval features
  cosine_margin: 0.0              # if not 0, the identity loss is CosFace with this margin
  low_light: 0.0                  # probability that a training image is darkened and given noise
  small_first: 0.0                # progressive resizing: fraction of the epochs at 2/3 of the height and width
  drop_path: 0.0                  # stochastic depth rate of a ViT's last block; lower in earlier blocks
  frozen_blocks: 0                # number of a ViT's first blocks to freeze
  clip_grad: 0.0                  # if not 0, the maximum gradient norm
  imprint: false                  # initialize each identity's classifier to its mean feature; for a trained model
  lookalikes: 0                   # hard identity mining: number of nearest identities batched with each one
  keep_better: false              # also evaluate before training, and restore those weights if their mAP is higher
  precision: auto                 # or fp32, bf16, fp16; for `haa test` also int8
  compile: auto                   # torch.compile: always, never, or auto (long runs on a GPU)
  checkpoint_minutes: 5.0         # maximum time between checkpoints, also within an epoch
  backbone_lr_mult: 1.0           # the pretrained layers' learning rate, relative to train.lr
  layer_decay: 1.0                # layer-wise learning rate decay of the backbone
  gate_lr: 0.0                    # the learning rate of HAA's gate; 0 for train.lr
  lr_factors: []                  # [fraction of the run, factor from then on] pairs
  losses: []                      # extra losses, each a name or {name: ..., weight: ...}
  augmentations: []               # batch augmentations, each a name or {name: ..., share: ...}
  device: auto                    # or cpu, cuda
  backend: auto                   # for `haa test`: or torch, onnxruntime, openvino
  layout: ''                      # path pattern of a dataset directory, such as {camera}/{person}/*
  holdout: 0                      # evaluate on this many held-out training identities instead of the test set
  compare_fusion: []              # also evaluate HAA at these fixed head-shoulder weights, and report the gate's mean
