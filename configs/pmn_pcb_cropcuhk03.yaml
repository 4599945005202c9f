_BASE_: base/pmn.yaml
model: {name: pmn_pcb}
data: {sources: [cropcuhk03_s25_o00]}
