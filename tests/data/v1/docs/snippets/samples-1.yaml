name: mine
samples:
  demo: {bundled: pythia}
  arrays: {files: [jets/*.npz]}
  events:
    signal: events/quark_*.hepmc.gz
    background: events/gluon_*.hepmc.gz
    cuts: {pt: [200, 300]}
  public: {dataset: qg_herwig, jets: 200000}
  fresh: {generator: pythia, jets: 10000}
