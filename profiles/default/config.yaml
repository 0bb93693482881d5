# Snakemake adds this profile to every run, also to one with another profile.
rerun-incomplete: true
# Each job's fingerprint is an ordinary input, so dates decide; see docs/running.md.
rerun-triggers: mtime
# The workflow takes a lock of its own, which expires when its run is killed.
nolock: true
