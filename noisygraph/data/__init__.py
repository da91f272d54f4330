"""What users hand over, checked once: graphs, ids, labels and features."""
