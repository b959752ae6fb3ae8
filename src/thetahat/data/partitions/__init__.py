"""Rows that are never all in memory: large files, and Dask collections."""
