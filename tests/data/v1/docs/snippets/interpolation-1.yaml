interpolation:
  pairs: [[herwig, pythia]]
  weak:
    enriched: data/z_plus_jet_*.npz
    depleted: data/dijet_*.npz
    fractions: {values: [0.75, 0.3], errors: [0.03, 0.02]}
