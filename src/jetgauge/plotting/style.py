"""The colours, line styles and labels that all figures share."""

from collections.abc import Collection, Iterable, Mapping
from typing import Any

import numpy as np

from jetgauge.config.interpolation_paths import MIXTURES, InterpolationPath
from jetgauge.jets.observable_names import TYPE_COUNTS

type Appearance = dict[str, Any]  # matplotlib's line properties. With a label, it is a legend key.

# Okabe and Ito's palette, which colour-blind readers can distinguish.
PALETTE = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
TAGGER_COLOURS = (*PALETTE[:-1], "#6B3E99")  # Black is reserved for the optimum.
NEUTRAL = "0.35"
DASHES: tuple[Any, ...] = ("-", (0, (4, 1.5)), (0, (1, 1.2)), (0, (5, 1.2, 1, 1.2)))
MARKERS = "os^Dv<>"
MU, SIGMA = r"$\mu_\mathrm{pred}$", r"$\sigma_\mathrm{pred}$"
PT_LABEL = r"jet $p_\mathrm{T}$ (GeV)"
OBSERVABLE_LABELS = {
    "n_pf": r"$n_\mathrm{PF}$",
    "w_pf": r"$w_\mathrm{PF}$",
    "ptd": r"$p_\mathrm{T}D$",
    "c02": r"$C_{0.2}$",
    "pt": PT_LABEL,
    "mass": "jet mass (GeV)",
    "tau21": r"$\tau_{21}$",
    "tau32": r"$\tau_{32}$",
    "d2": "$D_2$",
    "lha": r"$\lambda^1_{0.5}$",
    "thrust": r"$\lambda^1_2$",
    "n_sd": r"$n_\mathrm{SD}$",
    "n_charged": "charged particles",
    "n_neutral": "neutral particles",
} | {name: name.removeprefix("n_").replace("_", " ") + "s" for name in TYPE_COUNTS}
QUANTITY_LABELS = {"auc": "AUC", "rej50": "rejection", "ece": "ECE", "sigma_pred": SIGMA}


class Style:
    """A study's titles and colours. A sample has the same colour in every figure."""

    def __init__(
        self,
        titles: Mapping[str, str],
        signal: str,
        background: str,
        tagger_titles: Mapping[str, str] | None = None,
        mathtext_titles: Collection[str] = (),
    ) -> None:
        def format_title(title: str) -> str:
            parts = [title] if title in mathtext_titles else title.split(" + ")  # several classes
            return " + ".join(x if x in mathtext_titles else escape_text(x) for x in parts)

        self.titles = {name: format_title(title) for name, title in titles.items()}
        self.tagger_titles = {name: format_title(t) for name, t in (tagger_titles or {}).items()}
        self.signal, self.background = format_title(signal), format_title(background)
        count = len(titles)
        colours = PALETTE if count <= len(PALETTE) else sample_viridis(0, 0.9, count)
        self.colours = dict(zip(titles, colours, strict=False))
        self.titles[MIXTURES], self.colours[MIXTURES] = "the mixtures", "black"
        self.classes = {1: self.signal, 0: self.background}

    def get_dashes(self, sample: str) -> Any:
        return DASHES[list(self.titles).index(sample) % len(DASHES)]

    def get_line_appearance(self, sample: str) -> Appearance:
        return {"color": self.colours[sample], "linestyle": self.get_dashes(sample)}

    def get_point_appearance(self, sample: str) -> Appearance:
        marker = MARKERS[list(self.titles).index(sample) % len(MARKERS)]
        return {"color": self.colours[sample], "marker": marker}

    def get_interpolated_appearance(self, pair: str, r: float) -> Appearance:
        """That of the pair's samples at r = 0 and r = 1, and black in between."""
        if r in (0, 1):
            return self.get_point_appearance(InterpolationPath.parse(pair).samples[int(r)])
        return {"color": "black", "marker": "x"}

    def get_tagger_appearance(self, tagger: str) -> Appearance:
        """It includes the tagger's title as `label`."""
        cycle, index = divmod(list(self.tagger_titles).index(tagger), len(TAGGER_COLOURS))
        return {
            "label": self.tagger_titles[tagger],
            "color": TAGGER_COLOURS[index],
            "linestyle": DASHES[cycle % len(DASHES)],
            "marker": MARKERS[(index + cycle // 2) % len(MARKERS)],
            "fillstyle": "none" if cycle % 2 else "full",
        }

    def format_path(self, name: str, separator: str = "→") -> str:
        """The title of the interpolation path `name`."""
        path = InterpolationPath.parse(name)
        source, target, *others = (self.titles[sample] for sample in path.samples)
        if path.start is None:
            return f"{source} {separator} {target}"
        return f"{source}/{target} at $r = {path.start:g}$ {separator} {others[0]}"

    def get_quantity_label(self, column: str) -> str:
        """The axis label for a column of the performance table."""
        labels = QUANTITY_LABELS | {
            "rej50": f"{self.background} rejection at 50%",
            "sigma_pred": f"mean {SIGMA}",
            "sigma_parabola": rf"{SIGMA} / $\mu\,(1 - \mu)$",
        }
        return labels[column]

    def create_sample_keys(self, samples: Iterable[str], prefix: str = "") -> list[Appearance]:
        return [create_key(prefix + self.titles[s], color=self.colours[s]) for s in samples]

    def create_class_keys(self) -> list[Appearance]:
        return [
            create_key(title, linestyle=get_class_dashes(label))
            for label, title in self.classes.items()
        ]


def escape_text(text: str) -> str:
    """Keep a user's `text` literal: `$` starts mathtext, and a legend hides a leading `_`."""
    return (" " if text.startswith("_") else "") + text.replace("$", r"\$")


def get_observable_label(name: str) -> str:
    """That of a built-in observable, or the name of a jet column."""
    return OBSERVABLE_LABELS.get(name) or escape_text(name)


def get_class_dashes(label: int) -> Any:
    return DASHES[1 - label]


def sample_viridis(start: float, stop: float, count: int) -> list[str]:
    """`count` evenly spaced colours between two positions in [0, 1]."""
    from matplotlib import colormaps
    from matplotlib.colors import to_hex

    return [to_hex(colour) for colour in colormaps["viridis"](np.linspace(start, stop, count))]


def create_key(label: str, **appearance: Any) -> Appearance:
    """A legend entry."""
    return {"label": label, "color": NEUTRAL} | appearance


def format_seed_note(seeds: Iterable[int], subject: str = "Bands") -> str:
    count = len(set(seeds))
    return f"{subject}: range over {count} seeds." if count > 1 else "One seed."
