"""The figures. All take a run's tables, and none reads or writes a file."""
