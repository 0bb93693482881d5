# envs/find-python selects the interpreters. PYTHON=... and PYJET_PYTHON=... override it.
PYTHON_VERSION := $(shell cat .python-version)
PYJET_PYTHON_VERSION := 3.11
BIN := .venv/bin
INSTALLED := .venv/.installed-$(PYTHON_VERSION)
PYJET_INSTALLED := .venv/pyjet/.installed-$(PYJET_PYTHON_VERSION)
WORKFLOW := Snakefile workflow/rules
GENERATORS := $(foreach name,herwig sherpa delphes,.venv/generators/$(name)/.installed)
CONDA ?= $(firstword $(foreach name,micromamba mamba conda,$(shell command -v $(name))))
# test-gpu installs nothing, so that it can use a GPU host's own Python and PyTorch.
GPU_PYTHON ?= $(if $(realpath $(BIN)/python),$(BIN)/python,python3)
GPU_TESTS ?= tests/test_tagger.py tests/test_captured.py
GPU_TESTS += $(wildcard tests/test_cuda*.py tests/test_gpu*.py)

.PHONY: install run test lint bench bundled-model generators run-generators test-generators test-pyjet
.PHONY: test-quick test-wheel test-slow test-kills test-slurm test-gpu dag bench-streaming bundled

run: $(INSTALLED)
	$(BIN)/snakemake --cores all $(ARGS)

install: $(INSTALLED)

test: lint test-quick

test-quick: $(INSTALLED)
	$(BIN)/pytest -n 2 --dist loadfile $(ARGS)

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/snakefmt --check $(WORKFLOW)
	$(BIN)/snakemake --lint

bench: $(INSTALLED)
	$(BIN)/python benchmarks/particlenet.py $(ARGS)
	$(BIN)/python benchmarks/packages.py
	$(BIN)/python benchmarks/surrogate.py
	$(BIN)/python benchmarks/surrogate_speed.py
	$(BIN)/python benchmarks/gpu.py

bench-streaming: $(INSTALLED)
	$(BIN)/python benchmarks/streaming.py $(ARGS)

dag: $(INSTALLED)
	$(BIN)/python docs/figures/dag.py

generators: $(GENERATORS)

run-generators: generators
	$(BIN)/snakemake --configfile config/generators.yaml --cores all $(ARGS)

bundled: generators
	$(BIN)/snakemake arrays --configfile config/bundled.yaml --cores all $(ARGS)
	cp results/bundled/arrays/*.npz src/jetgauge/data/

bundled-model: $(INSTALLED)
	$(BIN)/snakemake jets --configfile config/bundled_model.yaml --cores all $(ARGS)
	$(BIN)/jetgauge train results/bundled_model/jets/pythia.h5 --epochs 10 -o src/jetgauge/data/quark_gluon.pt

test-generators: generators
	$(BIN)/pytest -m generators $(ARGS)

test-pyjet: $(INSTALLED) $(PYJET_INSTALLED)
	$(BIN)/pytest -m pyjet $(ARGS)

test-wheel: $(INSTALLED)
	$(BIN)/pytest -m wheel $(ARGS)

test-slow: $(INSTALLED)
	$(BIN)/pytest -n 2 -m slow $(ARGS)

test-kills: $(INSTALLED)
	$(BIN)/pytest -m kills $(ARGS)

test-slurm: $(INSTALLED)
	tests/slurm/with-cluster $(BIN)/pytest -m slurm $(ARGS)

test-gpu:
	PYTHONPATH=src $(GPU_PYTHON) -m pytest $(GPU_TESTS) $(ARGS)
	PYTHONPATH=src $(GPU_PYTHON) benchmarks/gpu.py

# $(call find_python,VERSION,VARIABLE): the interpreter's path. VARIABLE holds the user's override.
find_python = $(or $(shell envs/find-python $1 $($2)),$(error $(if $($2),$(bad_python),$(no_python))))
bad_python = $2=$($2) is not a working Python $1 with the modules venv and ensurepip
no_python = Python $1 not found: install it, uv (pipx install uv) or micromamba, or set $2=/path/to/python$1

# $(call create_venv,DIRECTORY,VERSION,VARIABLE): keeps an environment of Python VERSION, and
# replaces any other. The subdirectories generators, pyjet and python of .venv are preserved.
create_venv = $(if $(shell test -x $1/bin/pip && envs/find-python $2 $1/bin/python),,$(replace_venv))
define replace_venv
rm -rf $(addprefix $1/,bin etc include lib lib64 share pyvenv.cfg .installed*)
"$(call find_python,$2,$3)" -m venv $1
endef

$(INSTALLED): envs/requirements.txt pyproject.toml
	$(call create_venv,.venv,$(PYTHON_VERSION),PYTHON)
	$(BIN)/pip install --quiet --prefer-binary --requirement envs/requirements.txt
	$(BIN)/pip install --quiet --no-deps --editable .
	touch $@

.venv/generators/%/.installed: envs/%.yaml | $(INSTALLED)
	$(if $(CONDA),,$(error Herwig, Sherpa and Delphes need micromamba, mamba or conda on the PATH))
	rm -rf $(@D)
	$(CONDA) env create --yes --quiet --prefix "$(CURDIR)/$(@D)" --file $<
	touch $@

$(PYJET_INSTALLED): envs/pyjet.txt | $(INSTALLED)
	$(call create_venv,$(@D),$(PYJET_PYTHON_VERSION),PYJET_PYTHON)
	$(@D)/bin/pip install --quiet --prefer-binary --requirement $<
	touch $@
