# The training jets of bundled:quark_gluon, which `make bundled-model` generates and trains on.
name: bundled_model

samples:
  pythia: {generator: pythia, jets: 70000, min_parton_pt: 400, shard_jets: 7000, seed: 221210493}
