"""From `Rows` to arrays of numbers: the coding of columns, their scaling, and images' formats."""
