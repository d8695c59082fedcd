"""Readers of a run's events: progress, summary and the HTML page."""
