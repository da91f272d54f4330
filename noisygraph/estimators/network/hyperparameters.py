"""What can be set about the network and its training. `RNCGLN` documents each field."""

from dataclasses import dataclass, fields

from noisygraph.backends.checks import check_count, check_number


@dataclass(frozen=True)
class Hyperparameters:
    closed_form_start: bool
    width: int
    n_heads: int
    n_blocks: int
    hidden: int
    dropout: float
    learning_rate: float
    weight_decay: float
    alpha: float
    temperature: float
    n_hops: int
    n_negatives: int | None
    batch_size: int | None
    warm_up: int
    max_epochs: int
    patience: int
    pseudo_graph: bool
    node_selection: bool
    pseudo_labels: bool

    @classmethod
    def of(cls, model: object) -> "Hyperparameters":
        """Return the attributes of `model` that are hyperparameters, checked."""
        return cls(**{field.name: getattr(model, field.name) for field in fields(cls)})

    def __post_init__(self) -> None:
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
