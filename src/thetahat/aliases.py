"""Type aliases shared by every layer."""

from typing import Any, TypeAlias

import numpy as np

Array: TypeAlias = np.ndarray[Any, np.dtype[Any]]

# A formula is written once and runs on numbers, arrays and traced expressions alike.
Real: TypeAlias = Any

# Stands for None in a union where None is rare, so that callers need not rule it out. The typeshed does the same.
MaybeNone: TypeAlias = Any

# One of SciPy's sparse arrays. SciPy declares no types for them, and is slow to import.
Sparse: TypeAlias = Any
