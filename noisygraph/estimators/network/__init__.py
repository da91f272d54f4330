"""RNCGLN: its network from the layers of `nn`, what it reads, and how it is trained."""
