# Requires Python 3.15 or later and make. `make help` lists the targets.

PYTHON ?= python3
# For the benchmark peers that lack wheels for Python 3.15: dynamax and hmmlearn.
PEER_PYTHON ?= python3.14
CHROMIUM ?= chromium

# ARGS and DATA are read only from the command line, and make expands neither.
arguments := $(if $(filter command,$(origin ARGS)),$(value ARGS))
export PHMM_DATA := $(if $(filter command,$(origin DATA)),$(value DATA))
unexport ARGS DATA
# Without cached bytecode, every notebook would spend seconds compiling the packages it imports.
unexport PYTHONDONTWRITEBYTECODE

ifeq ($(notdir $(lastword $(CONDA_DEFAULT_ENV))),poisson-hmm)
bin_directory := "$$CONDA_PREFIX/bin"
get_install_stamp :=
else
bin_directory := .venv/bin
get_install_stamp = .venv/has-$(1)
endif

.PHONY: help report test lab lessons bench calibrate lint snapshot lock clean

help:
	@echo 'make report            reproduce the paper, in reports/paper/'
	@echo 'make report DATA=FILE  analyse your own counts; ARGS="--states 1-3" adds options'
	@echo 'make test              run the tests'
	@echo 'make lab               open the start page of the notebooks in JupyterLab'
	@echo 'make lessons           write the handouts of the lessons, in reports/lessons/'
	@echo 'make bench             run the benchmarks (needs $(PEER_PYTHON) and a C++ compiler too)'
	@echo 'make calibrate         run the slow tests'
	@echo 'make lint              check style, types and the layers of imports'
	@echo 'make snapshot          refresh reports/snapshot/ (needs Chromium)'
	@echo 'make lock              resolve the dependencies into the two requirements.lock files'
	@echo 'make clean             remove the environments and caches; reports and data stay'
	@echo
	@echo 'Targets install what they need into .venv, with $(PYTHON) (set PYTHON= for another).'
	@echo 'To get `phmm` on the PATH after that:  . .venv/bin/activate'
	@echo 'With conda or micromamba, create the environment in environment.yml and activate it:'
	@echo 'it has `phmm`, and make uses it in place of .venv.'

report: $(call get_install_stamp,base)
ifeq ($(PHMM_DATA),)
	@$(bin_directory)/phmm paper $(arguments)
else
	@$(bin_directory)/phmm report $(arguments) -- "$$PHMM_DATA"
endif

test: $(call get_install_stamp,test)
	$(bin_directory)/python -m pytest -n 2 --dist loadgroup $(arguments)

lab: $(call get_install_stamp,base)
	@$(bin_directory)/phmm notebooks notebooks >/dev/null
	$(bin_directory)/python -m jupyterlab notebooks --LabApp.default_url=/lab/tree/start.ipynb $(arguments)

lessons: $(call get_install_stamp,base)
	@$(bin_directory)/phmm handouts --out reports/lessons $(arguments)

bench: $(call get_install_stamp,bench) .venv-peers/has-peers
	$(if $(call get_install_stamp,bench),,$(bin_directory)/python -m pip install -q -c requirements.lock -e '.[bench]')
	$(bin_directory)/python -m benchmarks $(arguments)

calibrate: $(call get_install_stamp,test)
	$(bin_directory)/python -m pytest -n 2 -m slow $(arguments)

lint: $(call get_install_stamp,test)
	$(bin_directory)/ruff check .
	$(bin_directory)/ruff format --check .
	$(bin_directory)/mypy
	$(bin_directory)/lint-imports

snapshot: $(call get_install_stamp,base)
	@$(bin_directory)/phmm paper
	mkdir -p reports/snapshot
	cp reports/paper/report.pdf reports/paper/table1.csv reports/snapshot/
	$(bin_directory)/python -c "import phmm_helpers as ph; \
	  ph.plot.fitted(ph.Study().fit(3)).savefig('reports/snapshot/lamb.png', dpi=150)"
	temp_directory=$$(mktemp -d) && trap 'rm -r "$$temp_directory"' EXIT \
	  && sed '1s/front/front-seat casualties/' data/seatbelts.csv > "$$temp_directory/seatbelts.csv" \
	  && $(bin_directory)/phmm report "$$temp_directory/seatbelts.csv" --count 'front-seat casualties' --out "$$temp_directory/out" \
	  && $(CHROMIUM) --headless --hide-scrollbars --window-size=780,890 --force-device-scale-factor=1.5 \
	    --screenshot=reports/snapshot/answer.png "$$temp_directory/out/report.html"

lock:
	@$(bin_directory)/python -m uv --version >/dev/null 2>&1 || { $(if $(call get_install_stamp,base),$(create_venv),$(bin_directory)/python -m pip install -q uv); }
	$(bin_directory)/python -m uv pip compile -q pyproject.toml --all-extras --universal \
	  --python-version 3.15 --no-header --no-annotate -o requirements.lock $(arguments)
	grep -E '^(numpy|jax|jaxlib)==' requirements.lock | \
	  $(bin_directory)/python -m uv pip compile -q benchmarks/requirements.in -c - --universal \
	  --python-version 3.14 --no-header --no-annotate -o benchmarks/requirements.lock $(arguments)

clean:
	rm -rf .venv .venv-peers .hypothesis .import_linter_cache .mypy_cache .pytest_cache .ruff_cache
	find . -name __pycache__ -type d -prune -exec rm -rf {} +

# .venv/install-directory holds the project directory of the last completed installation. If an
# installation was interrupted, the project has moved, or the environment's Python is missing or
# too old, the environment is recreated.
check_python_version := -c 'import sys; sys.exit(sys.version_info < (3, 15))'
is_venv_valid := [ "$$(cat .venv/install-directory 2>/dev/null)" = "$$(pwd -P)" ] \
  && .venv/bin/python $(check_python_version) 2>/dev/null
create_venv := $(PYTHON) $(check_python_version) \
  || { echo "poisson-hmm needs Python 3.15 or later, but $(PYTHON) is: $$($(PYTHON) -V 2>&1)." \
            "Set PYTHON to a newer one, as in: make report PYTHON=python3.15" >&2; exit 1; }; \
  echo 'Creating .venv'; $(PYTHON) -m venv --clear .venv \
  && .venv/bin/python -m pip install -q --disable-pip-version-check uv

install_stamps := .venv/has-base .venv/has-test .venv/has-bench
ifneq ($(shell $(is_venv_valid) && echo yes),yes)
.PHONY: $(install_stamps)
endif
.NOTPARALLEL:

.venv/has-test: extras := [test,cluster]
.venv/has-bench: extras := [bench]
$(install_stamps): pyproject.toml requirements.lock
	@$(is_venv_valid) || { $(create_venv); }
	@rm -f .venv/install-directory
	@echo 'Installing packages into .venv'
	@.venv/bin/python -m uv pip install -q -p .venv/bin/python -c requirements.lock -e '.$(extras)'
	@touch $@ && pwd -P > .venv/install-directory

.venv-peers/has-peers: benchmarks/requirements.lock
	@$(PEER_PYTHON) -c 'import sys; sys.exit(sys.version_info[:2] != (3, 14))' 2>/dev/null \
	  || { echo "dynamax and hmmlearn need Python 3.14, but $(PEER_PYTHON) is: $$($(PEER_PYTHON) -V 2>&1)." \
	            "Set PEER_PYTHON, as in: make bench PEER_PYTHON=/path/to/python3.14" >&2; exit 1; }
	@echo 'Installing dynamax, hmmlearn and statsforecast into .venv-peers'
	@$(PEER_PYTHON) -m venv --clear .venv-peers
	@.venv-peers/bin/python -m pip install -q --disable-pip-version-check -r $<
	@touch $@
