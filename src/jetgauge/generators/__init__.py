"""Jet generation with Pythia, Herwig and Sherpa, the Delphes stage, and the solvable shower.

Each event generator is a module with two functions. `prepare_run(request, setup_directory)` does
the set-up that all shards share, and returns the version, the PDF and the cards.
`generate_events(request, setup_directory, channel, seed)` yields batches of Events indefinitely.
"""
