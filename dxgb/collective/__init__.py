"""Joining, leaving and breaking XGBoost's collective, and all work on its sockets."""
