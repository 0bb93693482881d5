name: mine
samples:
  nominal: nominal/*.npz
  variation: variation/*.npz
classes: {signal: quark, background: gluon}
splits: {train: 4000}
seeds: 2
training: {epochs: 10}
prediction: {draws: 10}
interpolation: {pairs: [[variation, nominal]], r: [0, 0.5, 1]}
