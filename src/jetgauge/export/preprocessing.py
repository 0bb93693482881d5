"""The description of the preprocessing that a caller of the exported network must implement."""

from typing import Any

from jetgauge.jets.features import get_feature_names
from jetgauge.taggers.base import Inputs

STEPS = (
    "Take each particle as massless, with its pT in GeV, its rapidity y and its azimuth phi.",
    "Sum the four-momenta of all particles. This gives pT_jet, y_jet, phi_jet and E_jet.",
    "Sort the particles by falling pT, and keep the first max_particles.",
    "Compute the features in the order listed. The network standardises them itself.",
    "Pad the jets of a batch to one length, with any finite numbers, and set mask to 0 there.",
)
FORMULAS = {
    "delta_rapidity": "y - y_jet",
    "delta_phi": "phi - phi_jet - 2 * pi * round((phi - phi_jet) / (2 * pi))",
    "delta_r": "sqrt(delta_rapidity ** 2 + delta_phi ** 2)",
    "log_pt": "log(pT)",
    "log_pt_fraction": "log(pT / pT_jet)",
    "log_energy": "log(pT * cosh(y))",
    "log_energy_fraction": "log(pT * cosh(y) / E_jet)",
    "electron": "abs(pdg_id) == 11",
    "muon": "abs(pdg_id) == 13",
    "charged_hadron": "(abs(pdg_id) > 100) * (charge != 0)",
    "neutral_hadron": "(abs(pdg_id) > 100) * (charge == 0)",
    "photon": "pdg_id == 22",
    "charge": "charge",
}


def describe_preprocessing(inputs: Inputs, min_pt: float, binned: bool) -> dict[str, Any]:
    steps = [f"Drop the particles with a pT below {min_pt:g} GeV."] * (min_pt > 0) + [*STEPS]
    if binned:
        steps.insert(0, "Give jets binned as the training's were, and use y_jet = phi_jet = 0.")
    return {
        "steps": steps,
        "max_particles": inputs.max_particles,
        "features": [
            {"name": name, "formula": FORMULAS[name]}
            for name in get_feature_names(inputs.particle_ids)
        ],
        "notation": "log is the natural logarithm, charge is in units of e, and true is 1.",
    }
