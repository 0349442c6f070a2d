"""95% intervals for the recipes' benchmarks, from 10,000 resamplings of independent units."""

import numpy as np


def interval(values: list[float], units: list[object], sign: str = "") -> str:
    """The mean, with its interval. The values of one unit, such as an image, are drawn together."""
    names, places = np.unique([str(unit) for unit in units], return_inverse=True)
    sums, counts = np.bincount(places, values), np.bincount(places)
    draws = np.random.default_rng(0).multinomial(len(names), [1 / len(names)] * len(names), 10_000)
    low, high = np.percentile(draws @ sums / (draws @ counts), [2.5, 97.5])
    return f"{np.mean(values):{sign}.2f} ({low:{sign}.2f} to {high:{sign}.2f})"


def gain(ours: list[float], theirs: list[float], units: list[object]) -> str:
    """Of two models on the same questions."""
    return interval(list(np.subtract(ours, theirs, dtype=float)), units, "+")
