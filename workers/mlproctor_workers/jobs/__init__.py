"""One job, from claim to commit."""
