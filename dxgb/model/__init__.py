"""XGBoost's models: their JSON, categories, attributes and parameters; loading and checking them."""
