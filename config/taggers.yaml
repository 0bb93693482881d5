# Every tagger's small preset, on the bundled jets and on synthetic ones. It needs the extra `taggers`.
#   snakemake leaderboard performance_vs_resilience tagger_roc limit_roc --configfile config/taggers.yaml --cores all
name: taggers

samples:
  pythia: {bundled: pythia}
  herwig: {bundled: herwig}
  sherpa: {bundled: sherpa}

splits:
  train: 7800

preset: small

taggers: &every
  - baseline_transformer
  - bpn_lite
  - particlenet_lite
  - bpn
  - particlenet
  - pfn
  - deepsets_attention
  - lorentznet
  - pelican
  - part
  - omnilearn
  - omnilearn_fine_tuned
  - lgatr

tagger_options:
  omnilearn_fine_tuned:
    title: OmniLearn, fine-tuned
    fine_tune: {tagger: omnilearn, sample: sherpa}

seeds: 1

training:
  kept_draws: 10
  ensemble_size: 1  # Ensembles would triple the cost of this comparison.

prediction:
  draws: 10

limit:
  sample: pythia
  surrogate: {layers: 2, width: 48, heads: 2, epochs: 14, batch_size: 64, learning_rate: 0.008}
  synthetic: {train: 8000, validation: 1000, test: 10000}
  taggers: *every
  training_sizes: []
  constituents: []
