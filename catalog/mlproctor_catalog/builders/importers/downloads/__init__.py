"""Public data sets and models that the user downloads for an imported task."""
