"""The names of the built-in observables. The config imports this, so it is light."""

OBSERVABLES = ("n_pf", "w_pf", "ptd", "c02")  # of the resilience paper, which every study computes
KINEMATICS = ("pt", "rapidity", "phi")
ANGULARITY_EXPONENTS = {"lha": 0.5, "thrust": 2}  # w_pf is the angularity with the exponent 1
TYPE_COUNTS = ("n_electron", "n_muon", "n_charged_hadron", "n_neutral_hadron", "n_photon")
FURTHER_OBSERVABLES = (
    *("mass", "tau21", "tau32", "d2", *ANGULARITY_EXPONENTS, "n_sd"),
    *("n_charged", "n_neutral", *TYPE_COUNTS),
)
BUILT_IN_OBSERVABLES = (*OBSERVABLES, *KINEMATICS, *FURTHER_OBSERVABLES)
