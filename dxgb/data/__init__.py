"""From the collections that users bring to the matrices that XGBoost reads."""
