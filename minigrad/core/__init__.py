"""The engine. Read it in this order: graph, tensors, operation, backward, then the ops."""
