"""One run: its row, its files and its team's quota."""
