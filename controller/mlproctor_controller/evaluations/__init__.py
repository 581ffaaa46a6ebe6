"""From a frozen artifact to its verdict."""
