"""What can be set about the network and its training. `RNCGLN` documents each field."""

from dataclasses import dataclass, fields

from noisygraph.backends.checks import check_count, check_number


@dataclass(eq=False, repr=False, kw_only=True)
class Hyperparameters:
    closed_form_start: bool = True
    width: int = 64
    n_heads: int = 4
    n_blocks: int = 1
    hidden: int = 128
    dropout: float = 0.3
    learning_rate: float = 0.01
    weight_decay: float = 3e-4
    alpha: float = 0.1
    temperature: float = 0.5
    n_hops: int = 2
    n_negatives: int | None = 128
    batch_size: int | None = None
    warm_up: int = 5
    max_epochs: int = 100
    patience: int = 4
    pseudo_graph: bool = False
    node_selection: bool = False
    pseudo_labels: bool = False

    def checked(self) -> "Hyperparameters":
        """Return a copy of these fields alone, if they are valid."""
        for name in "n_heads", "hidden", "n_hops", "max_epochs", "patience":
            check_count(getattr(self, name), name)
        for name in "n_blocks", "warm_up":
            check_count(getattr(self, name), name, 0)
        for name in "n_negatives", "batch_size":
            if getattr(self, name) is not None:
                check_count(getattr(self, name), name, 2)
        if check_count(self.width, "width", 2) % self.n_heads:
            raise ValueError(f"width, {self.width}, must be a multiple of n_heads, {self.n_heads}")
        check_number(self.alpha, "alpha")
        check_number(self.weight_decay, "weight_decay")
        check_number(self.dropout, "dropout", 0, 0.95)
        check_number(self.learning_rate, "learning_rate", 0, 1)
        check_number(self.temperature, "temperature", 0.05)  # Lower underflows float32.
        return Hyperparameters(**{x.name: getattr(self, x.name) for x in fields(Hyperparameters)})
