# With MGN the paper weighs the cross-entropy twice.
_BASE_: haa.yaml
loss:
  triplet: {weight_x: 2.0}
