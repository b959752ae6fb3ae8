"""The built-in families of whole numbers."""
