# Both papers at their own size. This is work for a cluster.
name: paper

# The resilience paper, arXiv:2212.10493. Its 100 epochs are bpn_lite's default.
samples:
  pythia: {dataset: qg_pythia}
  herwig: {dataset: qg_herwig}
  # More than the splits' sum, since jets fall into the splits at random.
  sherpa: {generator: sherpa, jets: 620000, shard_jets: 5000}

splits: {train: 400000, validation: 100000, test: 100000}

seeds: 6

prediction:
  draws: 80

interpolation:
  pairs: [[herwig, pythia]]
  methods: [joint, mixed, conditional]
  calibration: sherpa
  r: [0, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 1]

claims: {pythia: pythia, herwig: herwig, sherpa: sherpa}

# The limit paper, arXiv:2411.02628. The surrogate's default size is the paper's.
limit:
  sample: jetclass
  samples:
    jetclass: {dataset: jetclass, title: JetClass}
  signal: top
  background: QCD
  radius: 0.8
  splits: {train: 20000000, validation: 1000000, test: 2000000}
  synthetic: {train: 20000000, validation: 1000000, test: 2000000}
  seeds: 5
  taggers:
    - baseline_transformer
    - particlenet
    - pfn
    - deepsets_attention
    - lorentznet
    - pelican
    - part
    - omnilearn
    - omnilearn_fine_tuned
  constituents: [1, 2, 5, 10, 20, 40, 60, 100]
  closure_sizes: [200000, 2000000]

tagger_options:
  # The paper starts from OmniLearn's published weights. With those, give `fine_tune: {file: ...}`.
  omnilearn_fine_tuned:
    title: OmniLearn, fine-tuned
    fine_tune: {tagger: omnilearn, sample: pythia}
