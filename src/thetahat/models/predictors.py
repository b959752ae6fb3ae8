"""The value that a parameter takes in each row."""

from collections.abc import Mapping

import numpy as np

from thetahat.aliases import Array


def linear_predictor(name: str, coordinates: Array, columns: Mapping[str, Array]) -> Array:
    """A regressed parameter on its link scale: its design's columns, weighted by `coordinates`, plus any offset.

    `coordinates` is one vector, or has a row for each run. Then `columns` may have a row of rows for each run too.
    """
    design = columns[f"design:{name}"]
    predictor = coordinates @ design if design.ndim == 2 else np.einsum("rp,prn->rn", coordinates, design)
    return predictor + columns[f"offset:{name}"] if f"offset:{name}" in columns else predictor
