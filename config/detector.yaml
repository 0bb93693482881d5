# From Pythia through Delphes to an uncertainty budget for top tagging. It needs `make generators`.
name: detector

classes: {signal: top, background: QCD}

samples:
  nominal:
    generator: pythia
    process: top_qcd
    jets: 20000
    min_parton_pt: 400
    delphes_card: CMS
  scale_up: {base_sample: nominal, momentum_scale: 1.02}
  scale_down: {base_sample: nominal, momentum_scale: 0.98}
  resolution: {base_sample: nominal, momentum_resolution: 0.05}
  position: {base_sample: nominal, position_resolution: 0.005}
  lost_tracks: {base_sample: nominal, track_loss: 0.02}
  fake_tracks: {base_sample: nominal, fake_track_rate: 0.02}
  isr_up: {base_sample: nominal, weight_column: isr_up_weight}
  isr_down: {base_sample: nominal, weight_column: isr_down_weight}
  fsr_up: {base_sample: nominal, weight_column: fsr_up_weight}
  fsr_down: {base_sample: nominal, weight_column: fsr_down_weight}

# Half are test jets, since the final-state weights leave few effective ones.
splits:
  shares: [4, 1, 5]

# The sizes of the detector's variations are examples. An experiment measures its own.
uncertainties:
  nominal_sample: nominal
  groups:
    constituents: [[scale_up, scale_down], resolution, position]
    tracks: [lost_tracks, fake_tracks]
    shower_scales: [[isr_up, isr_down], [fsr_up, fsr_down]]

seeds: 2

training:
  epochs: 10

prediction:
  draws: 10
