"""HTML reports, plots and drawing."""
