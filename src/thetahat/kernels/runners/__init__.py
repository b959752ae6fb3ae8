"""From a graph to numbers: code for NumPy and for Numba, its cache, and the threads that run it."""
