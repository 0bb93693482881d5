name: mine
samples:
  nominal: jets/nominal_*.npz
limit:
  sample: nominal
  surrogate: {layers: 4, width: 128}
  taggers: [baseline_transformer, bpn_lite]
