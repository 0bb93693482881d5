# Hadronic top against QCD with JetClass's cuts, in Pythia's default tune and a variation of it.
name: top

classes: {signal: top, background: QCD}

samples:
  pythia: {generator: pythia, process: top_qcd, jets: 4000}
  weaker_shower:
    title: Weaker shower
    generator: pythia
    process: top_qcd
    jets: 4000
    settings: ["TimeShower:alphaSvalue = 0.118"]

seeds: 2

training:
  epochs: 10

prediction:
  draws: 10
