"""The database, its tables, blobs, manifests and the transaction."""
