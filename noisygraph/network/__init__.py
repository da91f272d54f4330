"""RNCGLN's network, with hand-derived gradients. `docs/gradients.md` has the derivations."""
