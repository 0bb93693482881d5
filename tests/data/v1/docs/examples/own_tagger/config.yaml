# In this folder: jetgauge run leaderboard performance_vs_resilience --configfile config.yaml --cores all
name: own

samples:
  pythia: {bundled: pythia}
  herwig: {bundled: herwig}

taggers: [gated, pfn]
preset: small

tagger_options:
  gated:
    title: Gated sum
    network: gated:GatedSum
    architecture: {width: 48}
    training: {epochs: 10}

seeds: 1
