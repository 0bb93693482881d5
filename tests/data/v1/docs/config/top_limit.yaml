# The limit study for top against QCD, on generated Pythia jets: snakemake limit_study
name: top_limit

classes: {signal: top, background: QCD}

samples:
  pythia: {generator: pythia, process: top_qcd, jets: 8000, shard_jets: 1000}

seeds: 2
preset: small

limit:
  sample: pythia
  surrogate: {layers: 2, width: 48, heads: 2, epochs: 14, batch_size: 32, learning_rate: 0.008}
  synthetic: {train: 16000, validation: 1000, test: 10000}
  epochs: 4
  training_sizes: [2000]
  constituents: [1, 2, 10]
