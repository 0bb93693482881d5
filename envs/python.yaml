# The jobs' environment under `snakemake --sdm conda`, in a clone. `make run` does not use it.
# Snakemake builds from a copy in .snakemake/conda/, so the paths start there.
channels:
  - conda-forge
dependencies:
  - python=3.14
  - pip
  - pip:
      - -r ../../envs/requirements.txt
      - -e ../..
