"""`dxgb doctor`: whether a cluster can train."""

lazy from dxgb.doctor.examination import examine

__all__ = ["examine"]
