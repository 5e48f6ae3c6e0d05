"""Several models on one text: `lm.compare` ranks them, and `lm.mix` interpolates them."""
