# The dependencies stand in pyproject.toml, and their versions in requirements.lock.
name: poisson-hmm
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python>=3.15
  - pandoc>=3.8  # the one from pip needs Rosetta on Apple Silicon
  - pip
  - pip:
      - -c requirements.lock
      - -e .[test,cluster]
