"""The library behind `phmm_helpers`."""
