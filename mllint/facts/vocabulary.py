"""Sets of names, written compactly."""


def words(names: str) -> frozenset[str]:
    return frozenset(names.split())
