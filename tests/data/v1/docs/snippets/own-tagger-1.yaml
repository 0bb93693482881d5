taggers: [gated, pfn]
tagger_options:
  gated:
    network: gated:GatedSum      # or folder/gated.py:GatedSum
    architecture: {width: 48}    # arguments of the class
    training: {epochs: 10}
