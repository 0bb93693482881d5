import jetgauge
from jetgauge.jets.inputs import Cuts, Input
from jetgauge.jets.store import read_provenance

events = Input("quark.hepmc.gz", label=1, cuts=Cuts(pt=(200, 300)))
jetgauge.convert([events], "quark.h5")
jets, provenance = jetgauge.read_jets("quark.h5"), read_provenance("quark.h5")
