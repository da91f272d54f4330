"""Format 1's trained network, as records."""

from typing import Any

from noisygraph.storage.migrate_data import Arrays, scaling
from noisygraph.storage.migrate_stack import label_noise, stack
from noisygraph.storage.migrate_views import structure


def network(arrays: Arrays) -> dict[str, Any]:
    start: dict[str, Any] | None = None
    plain: dict[str, Any] | None = None
    if "state.start.blend" in arrays:
        start = {
            "record": "start",
            "model": stack(arrays, "state.start.model"),
            "blend": arrays["state.start.blend"],
            "noise": label_noise(arrays, "state.start.noise"),
        }
    else:
        scaled = "state.plain.scaling.scale" in arrays
        plain = {
            "record": "plain inputs",
            "scaling": scaling(arrays, "state.plain.scaling") if scaled else None,
            "structure": structure(arrays, "state.plain.structure"),
        }
    names = "sizes", "values", "summaries", "embedding", "history"
    parts = {name: arrays[f"state.{name}"] for name in names}
    return {"record": "network", "start": start, "plain": plain, **parts}
