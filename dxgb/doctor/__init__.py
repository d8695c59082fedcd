"""`dxgb doctor`: whether a cluster can train."""
