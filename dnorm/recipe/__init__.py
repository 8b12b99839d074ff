"""From what the user asked to what each scan gathers. Pure: no I/O and no Dask."""
