"""Read files, data frames, arrays and named data sets into `Rows`.

`readers` is the way in. A format's reader gives a `Sheet` of raw cells, `matching` finds its label
and its counterparts in the other tables, `column_types` infers each column's type from all
domains, and `tables` converts the cells to the values that `Rows` holds.
"""
