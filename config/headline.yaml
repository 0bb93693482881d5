# The resilience paper's headline number, at its training size: BPN-Lite on fresh Pythia jets.
name: headline

# This hard-parton window needs less than half the default's events. See docs/generators.md.
# With this seed the jets include the bundled model's training jets. Remove it to get others.
samples:
  pythia: {generator: pythia, jets: 476000, min_parton_pt: 400, shard_jets: 7000, seed: 221210493}

splits: {shares: [404, 21, 51], train: 400000, validation: 20000, test: 50000}

seeds: 1

training:
  epochs: 100

training_sizes: {4000: 200, 40000: 20}

claims: {pythia: pythia}
