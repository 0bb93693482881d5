# Both papers on fresh jets, at a size for two cores. docs/results.md shows the outcome.
name: study

# The default hard-parton window would take Herwig and Sherpa about four times as long.
samples:
  pythia: {generator: pythia, jets: 40000, min_parton_pt: 450, shard_jets: 2000}
  herwig: {generator: herwig, jets: 40000, min_parton_pt: 450, shard_jets: 2000}
  sherpa: {generator: sherpa, jets: 40000, min_parton_pt: 450, shard_jets: 2000}

splits: {shares: [13, 2, 5], train: 25600}

seeds: 3

# As many steps as the full training.
training_sizes: {1600: 160, 6400: 40}

training:
  epochs: 10
  kept_draws: 10

prediction:
  draws: 10

interpolation:
  pairs: [[herwig, pythia]]
  methods: [joint, mixed, conditional]
  r: [0, 0.25, 0.5, 0.75, 1]
  calibration: sherpa
  onward: [0, 1]
  strengths: [0, 100]
  reweighting: {epochs: 6}

limit:
  sample: top
  samples:
    top: {generator: pythia, process: top_qcd, jets: 40000, min_parton_pt: 450, shard_jets: 2000}
  signal: top
  background: QCD
  splits: {shares: [15, 1, 4]}
  seeds: 2
  surrogate: {layers: 2, width: 48, heads: 2, epochs: 8, batch_size: 64, learning_rate: 0.008}
  synthetic: {train: 50000, validation: 2000, test: 20000}
  taggers: [baseline_transformer, bpn_lite]
  epochs: 4
  training_sizes: [500, 5000]
  constituents: [1, 2, 5, 20, 60]
  closure_sizes: [6000]

tagger_options:
  baseline_transformer: {preset: small}

claims: {pythia: pythia, herwig: herwig, sherpa: sherpa}
