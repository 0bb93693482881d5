# The bundled samples: the first jets of each sample of study.yaml. `make bundled` writes them.
name: bundled

samples:
  pythia: {generator: pythia, jets: 12000, min_parton_pt: 450, shard_jets: 2000}
  herwig: {generator: herwig, jets: 12000, min_parton_pt: 450, shard_jets: 2000}
  sherpa: {generator: sherpa, jets: 12000, min_parton_pt: 450, shard_jets: 2000}
