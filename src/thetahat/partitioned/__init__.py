"""Fits to rows that are never all in memory: large files, and Dask collections."""
