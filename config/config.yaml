# The demo. It shows every step at a size that a laptop finishes in minutes.
# A config of your own starts from the defaults in README.md beside this file, not from this one.
name: demo

samples:
  pythia: {bundled: pythia}
  herwig: {bundled: herwig}
  sherpa: {bundled: sherpa}
  # Variations of Pythia's constituents. Their sizes are examples, and describe no real detector.
  scale_up: {base_sample: pythia, momentum_scale: 1.01, title: Scale +1%}
  scale_down: {base_sample: pythia, momentum_scale: 0.99, title: Scale −1%}
  resolution: {base_sample: pythia, momentum_resolution: 0.05}
  position: {base_sample: pythia, position_resolution: 0.005}
  lost_tracks: {base_sample: pythia, track_loss: 0.02, title: Lost tracks}
  fake_tracks: {base_sample: pythia, fake_track_rate: 0.02, title: Fake tracks}

splits:
  train: 7800

seeds: 2

# Built-in observables or jet columns, which are ranked by how they differ between the samples.
observables: [n_pf, w_pf, ptd, c02, mass, tau21, lha, n_sd, n_charged]

training:
  epochs: 10

training_sizes: {500: 10, 1000: 10, 2000: 10, 4000: 10}  # jets: epochs, for the extrapolation

prediction:
  draws: 10

working_points:
  pt_bins: 2  # With more, too few of the 1,000 test gluons would pass in a bin.

uncertainties:
  nominal_sample: pythia
  groups:  # Terms add in quadrature, and an inner list is an envelope.
    calorimeter: [[scale_up, scale_down], resolution, position]
    tracks: [lost_tracks, fake_tracks]
    generator: [[herwig, sherpa]]

interpolation:
  pairs: [[herwig, pythia]]  # r = 0 is the first sample, and r = 1 the second
  r: [0, 0.25, 0.5, 0.75, 1]
  calibration: sherpa

data_fit:
  closure_sample: sherpa  # fitted with its labels hidden, by a joint model of the pair

limit:
  sample: pythia
  others: [herwig]
  surrogate: {epochs: 6}
  synthetic: {train: 10000, validation: 1000, test: 6000}
  taggers: [lund_sets, bpn_lite]
  epochs: 4
  training_sizes: [200, 2000]
  constituents: [2, 5, 20]
  closure_sizes: [1000]
