# Fresh jets from all three generators, and a short training on each: `make run-generators`.
name: generators

samples:
  pythia: {generator: pythia, jets: 1000}
  herwig: {generator: herwig, jets: 1000}
  sherpa: {generator: sherpa, jets: 1000}

seeds: 2

training:
  epochs: 10

prediction:
  draws: 10
