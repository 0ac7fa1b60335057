"""Specs of parameter arrays with fixed entries. Only the free entries have coordinates."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from poisson_hmm.model.parameter_specs import (
    Axes,
    DirichletParameter,
    LogDensityAndGradient,
    ParameterSpec,
)


class FreeBlock(NamedTuple):
    """The entries of an array where `mask` is true. They are `scale` times a vector of `spec`."""

    mask: np.ndarray
    spec: ParameterSpec
    scale: float = 1.0


def build_entry_axes(mask: np.ndarray) -> Axes:
    """Return the single axis of a vector with an entry for each true entry of `mask`."""
    return (("entry", tuple(range(np.count_nonzero(mask)))),)


@dataclass(frozen=True, eq=False)
class PartlyFixedParameter:
    """An array that equals `values` outside its `blocks`, where `values` is NaN."""

    name: str
    axes: Axes
    values: np.ndarray
    blocks: tuple[FreeBlock, ...]

    @classmethod
    def from_dirichlet(cls, spec: DirichletParameter, values: np.ndarray) -> Self:
        """Return rows whose free entries share the remaining probability, as a Dirichlet."""
        blocks = []
        for row in np.flatnonzero(np.isnan(values).any(axis=1)):
            mask = np.isnan(values) & (np.arange(len(values)) == row)[:, None]
            shares = DirichletParameter(spec.name, spec.concentration[mask], build_entry_axes(mask))
            blocks.append(FreeBlock(mask, shares, 1 - np.nansum(values[row])))
        return cls(spec.name, spec.axes, values, tuple(blocks))

    @cached_property
    def size(self) -> int:
        return sum(block.spec.size for block in self.blocks)

    def _split_coordinates(self, u: np.ndarray) -> list[tuple[FreeBlock, np.ndarray]]:
        stops = np.cumsum([block.spec.size for block in self.blocks])
        return [
            (block, u[:, stop - block.spec.size : stop])
            for block, stop in zip(self.blocks, stops, strict=True)
        ]

    def to_constrained(self, u: np.ndarray) -> np.ndarray:
        value = np.repeat(self.values[None], len(u), axis=0)
        for block, coordinates in self._split_coordinates(u):
            value[:, block.mask] = block.scale * block.spec.to_constrained(coordinates)
        return value

    def to_unconstrained(self, value: np.ndarray) -> np.ndarray:
        parts = (spec.to_unconstrained(value[:, mask] / scale) for mask, spec, scale in self.blocks)
        return np.hstack([np.empty((len(value), 0)), *parts])

    def compute_log_prior(self, u: np.ndarray) -> LogDensityAndGradient:
        log_density, gradients = np.zeros(len(u)), [u[:, :0]]
        for block, coordinates in self._split_coordinates(u):
            block_log_density, gradient = block.spec.compute_log_prior(coordinates)
            log_density += block_log_density
            gradients.append(gradient)
        return log_density, np.hstack(gradients)

    def transform_gradient(self, value: np.ndarray, gradient: np.ndarray) -> np.ndarray:
        parts = (
            spec.transform_gradient(value[:, mask] / scale, gradient[:, mask])
            for mask, spec, scale in self.blocks
        )
        return np.hstack([np.empty((len(value), 0)), *parts])

    def scale_prior(self, weight: float) -> Self:
        blocks = (block._replace(spec=block.spec.scale_prior(weight)) for block in self.blocks)
        return replace(self, blocks=tuple(blocks))

    def is_in_support(self, value: np.ndarray) -> bool:
        is_fixed = ~np.isnan(self.values)
        return bool(np.all(value[..., is_fixed] == self.values[is_fixed])) and all(
            spec.is_in_support(value[..., mask] / scale) for mask, spec, scale in self.blocks
        )


def mask_free_entries(spec: ParameterSpec) -> np.ndarray:
    """Return whether each entry of the flattened parameter is estimated."""
    if isinstance(spec, PartlyFixedParameter):
        return np.isnan(spec.values).ravel()
    return np.full(np.prod([len(labels) for _, labels in spec.axes], dtype=int), spec.size > 0)
