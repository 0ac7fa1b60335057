"""Entry point for `python -m poisson_hmm`, equivalent to the `phmm` command."""

from poisson_hmm.cli import main

if __name__ == "__main__":
    main()
