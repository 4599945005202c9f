_BASE_: base/aligned.yaml
model: {name: aligned_pcb}
data: {sources: [cropcuhk03_s25_o00]}
