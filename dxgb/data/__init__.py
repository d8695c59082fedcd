"""Turning the collections that users bring into the matrices that XGBoost reads."""
