"""Opening memory as an agent or a person would, without the embedding model."""

from pulse_agent.config import Settings
from pulse_agent.events import ignore
from pulse_agent.memory.curator import Curator
from pulse_agent.memory.memories import Memories

FP16 = "fp16 overflowed in the attention logits; bf16 trains cleanly"


def open_memories(project, emit=ignore, **settings):
    return Memories(project, Settings(**{"memory_embeddings": "off", **settings}), emit)


def open_curator(project, emit=ignore, **settings):
    return Curator(open_memories(project, emit, **settings))


def recalled(memories, prompt):
    return [memory.summary for memory in memories.search(prompt, asked=False)]
