"""What is computed from any model's probabilities: perplexity, samples, beam search, the audit."""
