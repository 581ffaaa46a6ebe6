"""What the embedded service and a cluster's components are both put together from."""
