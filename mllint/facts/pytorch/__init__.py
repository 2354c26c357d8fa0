"""What the events of a file mean in PyTorch, Lightning, Accelerate and Transformers."""
