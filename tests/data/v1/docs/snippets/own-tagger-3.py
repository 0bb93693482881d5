TAGGERS = {
    "gated": Entry(
        "GatedSum",
        "Gated sum",
        paper=Preset({"width": 128}, {"epochs": 30}),
        small=Preset({"width": 32}, {"epochs": 10}),
    )
}
