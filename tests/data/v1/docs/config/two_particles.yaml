# How near a tagger comes to the optimum for one and two particles: snakemake limit_constituents
name: two_particles

samples:
  pythia: {bundled: pythia}

seeds: 1
preset: small
training: {batch_size: 500, learning_rate: 0.01, weight_decay: 0}
tagger_options:
  baseline_transformer: {architecture: {width: 64, heads: 4}}

limit:
  sample: pythia
  surrogate:
    {layers: 2, width: 48, heads: 2, epochs: 14, learning_rate: 0.008, max_particles: 2}
  synthetic: {train: 1000000, validation: 10000, test: 100000}
  epochs: 5
  training_sizes: []
  constituents: [1]
