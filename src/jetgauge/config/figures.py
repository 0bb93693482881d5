"""The section `figures`: their look in a paper."""

from typing import Annotated, Any, Literal

from pydantic import Field, field_validator

from jetgauge.config.base import Name, Section

# They would start another program, or evaluate an expression.
FORBIDDEN_RC_PREFIXES = ("text.usetex", "text.latex", "pgf.", "ps.", "backend", "axes.prop_cycle")


class Figures(Section):
    style: Literal["ROOT", "ATLAS", "CMS", "ALICE", "LHCb1", "LHCb2", "DUNE"] = "ROOT"
    experiment_label: Annotated[str, Field(max_length=60)] = ""
    colors: dict[Name, str] = {}  # by sample
    rc_params: dict[str, Any] = {}
    show_footnotes: bool = True

    @field_validator("colors")
    @classmethod
    def _check_colors(cls, colors: dict[str, str]) -> dict[str, str]:
        for name, color in colors.items():
            from matplotlib.colors import is_color_like  # Most configs never load matplotlib.

            if not is_color_like(color):
                raise ValueError(f"{color!r} for {name} is not a matplotlib color")
        return colors

    @field_validator("rc_params")
    @classmethod
    def _check_rc_params(cls, params: dict[str, Any]) -> dict[str, Any]:
        for name, value in params.items():
            from matplotlib import RcParams

            if name not in RcParams.validate or name.startswith(FORBIDDEN_RC_PREFIXES):
                raise ValueError(f"{name} is not a matplotlib setting that a config can change")
            RcParams({name: value})
        return params
