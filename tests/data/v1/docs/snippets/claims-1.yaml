claims: {pythia: nominal, herwig: alternative, sherpa: third}  # only pythia is required
