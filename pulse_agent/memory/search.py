"""One search: gather candidates by words and by meaning, drop the weak ones, and order the rest by fused score.

Scores that order well (BM25, normalised) cannot say whether even the best match is any good. So admission has its own
score, which does not depend on what else is in the store. Its constants were chosen on fixtures/recall/tuning.yaml.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

from pulse_agent.memory import keywords, words
from pulse_agent.memory.claims import Claim
from pulse_agent.memory.record import Memory
from pulse_agent.memory.store import Rows

if TYPE_CHECKING:
    from pulse_agent.memory.encoder import Encoder

WORDS_FLOOR = 0.56
FUSED_FLOOR = 0.335
OVERLAP_SHARE = 0.15
BM25_SHARE = 0.5
MARK_SHARE = 0.1
MAX_TERMS = 32
MAX_CHARACTERS = 4000


def search(
    rows: Rows, shelves: Sequence[str], encoder: Encoder | None, query: str, limit: int, asked: bool, marks: bool
) -> list[Memory]:
    """If somebody `asked` for this search, having all of its words is enough, however ordinary they are."""
    query = query[:MAX_CHARACTERS].encode(errors="replace").decode()
    terms = sorted(dict.fromkeys(words.terms(query)), key=words.weight, reverse=True)[:MAX_TERMS]
    if not terms:
        return []
    bm25 = keywords.best_matches(rows, shelves, terms)
    similarity: dict[int, float] = {}
    if encoder:
        from pulse_agent.memory.vectors import similarities

        similarity = similarities(rows, shelves, encoder.tag, encoder.prompt(query), also=bm25)
    best_bm25 = max(bm25.values(), default=0) or 1
    scores = {}
    for key, shared in keywords.shared_terms(rows, list(bm25.keys() | similarity.keys()), terms).items():
        overlap = _overlap(shared, terms)
        if _is_strong(overlap, similarity.get(key)) or (asked and len(shared) == len(terms)):
            meaning = similarity.get(key, FUSED_FLOOR)
            scores[key] = meaning + OVERLAP_SHARE * overlap + BM25_SHARE * bm25.get(key, 0) / best_bm25
    found = rows.by_key(scores)
    for key, memory in found.items() if marks else ():
        scores[key] += MARK_SHARE * max((mark.weight() for mark in memory.marks), default=0)
    order = sorted(found, key=lambda key: (scores[key], found[key].date, key), reverse=True)
    return _distinct([found[key] for key in order], limit)


def _overlap(shared: Sequence[str], terms: Sequence[str]) -> float:
    """A longer prompt shares more words by chance, so it has to share more."""
    return sum(map(words.weight, shared)) / math.sqrt(max(sum(map(words.weight, terms)), 1))


def _is_strong(overlap: float, similarity: float | None) -> bool:
    return overlap >= WORDS_FLOOR if similarity is None else similarity + OVERLAP_SHARE * overlap >= FUSED_FLOOR


def _distinct(memories: Sequence[Memory], limit: int) -> list[Memory]:
    kept: dict[str, tuple[Memory, Claim]] = {}
    for memory in memories:
        if len(kept) == limit:
            break
        claim = Claim.of(memory.summary)
        if not any(claim.repeats(earlier) for _, earlier in kept.values()):
            kept.setdefault(memory.id, (memory, claim))
    return [memory for memory, _ in kept.values()]
