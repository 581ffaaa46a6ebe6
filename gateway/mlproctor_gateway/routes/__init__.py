"""One file for each resource. Each exports `ROUTERS`."""
