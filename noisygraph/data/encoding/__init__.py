"""From checked features to the numbers that a fit reads.

`scaling` puts a matrix's columns on one scale. A `mixed_table` sets those beside the `parts` that
encode categories, text and embeddings, and weighs each by its `relevance`. The `encoder` is the way
in for both, and is saved with a model.
"""
