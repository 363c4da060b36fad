"""xarray's objects as a source: which variables take a bound, and the arrays that stand for them."""
