"""One adapter for each platform that holds labels."""
