limit:
  published:  # JETS_under_MODEL; each is a file or a list of them
    signal_under_signal: results_top_top.npz
    signal_under_background: results_top_qcd.npz
    background_under_signal: results_qcd_top.npz
    background_under_background: results_qcd_qcd.npz
