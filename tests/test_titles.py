"""Users' titles in figures: as text or mathtext, and of any length."""

from itertools import combinations

import pytest
from matplotlib.text import Text

from jetgauge.config.schema import parse_config
from jetgauge.plotting.drawing import Drawing
from jetgauge.plotting.fitting import fit_layout
from jetgauge.plotting.style import Style, create_key


def test_only_a_marked_title_is_typeset():
    samples = {
        "a": {"bundled": "pythia", "title": {"mathtext": r"$t\bar{t}$"}},
        "b": {"bundled": "herwig", "title": r"$\bad$"},
    }
    classes = {"signal": [{"mathtext": "$W^+$"}, "$Z$"]}
    options = {"pfn": {"title": {"mathtext": r"$\Phi$"}, "sweep": {"training.epochs": 2}}}
    keys = {"samples": samples, "classes": classes, "taggers": "pfn", "tagger_options": options}
    config = parse_config({"name": "s"} | keys)
    taggers = {name: tagger.title for name, tagger in config.tagger_configs.items()}
    style = Style(config.titles, *config.class_titles.values(), taggers, config.mathtext_titles)
    assert (style.titles["a"], style.titles["b"]) == (r"$t\bar{t}$", r"\$\bad\$")
    assert (style.signal, style.tagger_titles) == (r"$W^+$ + \$Z\$", {"pfn-2": r"$\Phi$, epochs 2"})


@pytest.mark.parametrize(
    "title", ["Herwig 7.3 dipole shower, tune", "Herwig7_dipole_shower_cluster_1"]
)
def test_long_titles_stay_apart_and_inside_the_figure(title):
    drawing = Drawing()
    for panel in drawing.add_wrapped_panels(3):
        panel.set(title=f"tested on {title}", xlabel=f"{title} efficiency", xticks=[], yticks=[])
    drawing.add_legend([create_key(f"{title} {index}") for index in range(5)])
    drawing.add_footnote(f"Trained on {title}. " * 4)
    fit_layout(drawing.figure, drawing.footnote)
    texts = [x for x in drawing.figure.findobj(Text) if "Herwig" in x.get_text()]
    boxes = [text.get_window_extent() for text in texts]
    assert len(boxes) == 12 and not any(a.overlaps(b) for a, b in combinations(boxes, 2))
    assert all(drawing.figure.bbox.count_contains(box.corners()) == 4 for box in boxes)
