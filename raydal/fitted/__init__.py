"""What a run stores of a table's models, as functions of arrays. It needs no PyTorch."""
