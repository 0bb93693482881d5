samples:
  pythia: {generator: pythia, jets: 20000}
  weaker_shower:
    generator: pythia
    jets: 20000
    settings: ["TimeShower:alphaSvalue = 0.118"]
  herwig: {generator: herwig, jets: 20000, settings: [read snippets/Tune-pT.in]}
  sherpa: {generator: sherpa, jets: 20000, settings: [CSS_FS_AS_FAC 2]}
