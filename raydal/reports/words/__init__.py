"""A run's figures in words and tables, which the terminal and the page both show."""
