"""The built-in families of real numbers."""
