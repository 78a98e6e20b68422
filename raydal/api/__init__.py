"""The public functions, from which the commands are made too. Libraries load when one is called."""
