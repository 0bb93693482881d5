# The bundled samples. `make bundled` writes them. Remove their reserved seed to get independent jets.
name: bundled

samples:
  pythia: {generator: pythia, jets: 12000, min_parton_pt: 450, shard_jets: 2000, seed: 221210493}
  herwig: {generator: herwig, jets: 12000, min_parton_pt: 450, shard_jets: 2000, seed: 221210493}
  sherpa: {generator: sherpa, jets: 12000, min_parton_pt: 450, shard_jets: 2000, seed: 221210493}
