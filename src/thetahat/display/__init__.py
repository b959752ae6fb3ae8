"""What people look at: text and HTML tables, plots and the report."""
