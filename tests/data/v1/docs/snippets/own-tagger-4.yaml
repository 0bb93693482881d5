taggers: [bpn_lite, theirs]
tagger_options:
  theirs:
    trained_on: pythia
    scores: {pythia: theirs_pythia.csv, herwig: theirs_herwig.csv}
