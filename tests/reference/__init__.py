"""A plain float64 NumPy version of fastnn's mathematics, and the checks that compare the two.

`kernels`, `layers`, `losses`, `optimizers` and `network` are the mathematics and never import
fastnn. Their classes take the same arguments as fastnn's, so one description builds both sides.
`checks` and `twins` do the comparing, on the networks of `cases`.
"""
