"""Files as people save them: from bytes to rows of cells, from rows to a table, from cells to numbers."""
