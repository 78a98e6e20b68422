"""The public functions. PyTorch and Ray are imported when one is called, not before."""
