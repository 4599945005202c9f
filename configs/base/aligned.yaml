# The Partial Matching Net paper's recipe for one extractor. As in PCB, the backbone learns at a tenth of the rate.
data:
  height: 384
  width: 128
train:
  optim: sgd
  lr: 0.1
  max_epoch: 60
  batch_size: 64
  lr_scheduler: multi_step
  stepsize: [40]
sgd:
  nesterov: true
haa:
  backbone_lr_mult: 0.1
