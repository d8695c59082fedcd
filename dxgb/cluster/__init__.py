"""Which workers run the ranks, and what happens when one is lost."""
