taggers: [omnilearn, from_herwig, from_file]
tagger_options:
  from_herwig: {fine_tune: {tagger: omnilearn, sample: herwig}}
  from_file: {network: omnilearn, fine_tune: {file: pretrained.pt}}
