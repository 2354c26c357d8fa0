"""Carries out fixes in memory and verifies them. Nothing here is imported until a fix is asked for."""
