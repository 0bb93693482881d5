name: mine
samples:
  nominal: jets/nominal_*.npz
  alternative: jets/alternative_*.npz
  third: jets/third_*.npz
splits: {train: 100000}
interpolation:
  pairs: [[alternative, nominal]]
  calibration: third
