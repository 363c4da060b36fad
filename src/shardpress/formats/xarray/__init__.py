"""An xarray object in a dataset: an array for each variable, and a description of the rest."""
