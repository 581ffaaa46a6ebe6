"""What begins a run, finishes it, and moves on whatever is overdue."""
