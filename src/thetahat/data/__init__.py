"""Input: arrays, tables, files and censored values, checked and gathered into a `Sample`."""
