"""Reads what a run recorded, and says what is wrong with it. It needs no model."""
