"""Text for the terminal, and the options that commands share."""
