"""A `.fgbr` weights file: safetensors holding the networks, their INT8 graphs and their recipe."""

import json
from dataclasses import asdict, dataclass, field
from importlib.resources import files
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from fgbr_cli.errors import FgbrError
from fgbr_cli.models.recipe import parse_recipe
from fgbr_cli.settings.training import Recipe
from fgbr_cli.structures import Array, select_by_prefix

FORMAT = "fgbr-weights"
VERSION = 1


def get_weights_path(path: Path | str | None) -> Path:
    return Path(path or str(files("fgbr_cli.weights") / "general.fgbr"))


@dataclass(frozen=True)
class Weights:
    recipe: Recipe
    parameters: dict[str, Array] = field(repr=False)  # the torch modules' state
    graphs: dict[str, Array] = field(default_factory=dict, repr=False)  # OpenVINO's files, as bytes
    rho: Array | None = None  # learned, by channel or as a coarse map; None is the default
    notes: dict[str, Any] = field(default_factory=dict)  # how the weights were made
    cascade: dict[str, Array] = field(default_factory=dict, repr=False)  # empty if there is none

    def save(self, path: Path) -> None:
        tensors = {f"net.{name}": value for name, value in self.parameters.items()}
        tensors |= {f"graph.{name}": value for name, value in self.graphs.items()}
        tensors |= {f"cascade.{name}": value for name, value in self.cascade.items()}
        tensors |= {} if self.rho is None else {"rho": self.rho}
        metadata = {"version": VERSION, "recipe": asdict(self.recipe), "notes": self.notes}
        contiguous = {name: np.array(value, order="C") for name, value in tensors.items()}
        path.write_bytes(save(contiguous, {FORMAT: json.dumps(metadata)}))

    @classmethod
    def load(cls, path: Path) -> "Weights":
        if not path.is_file():
            raise FgbrError("no such weights file", path=path)
        try:
            with safe_open(path, "numpy") as file:
                metadata = json.loads(file.metadata()[FORMAT])
                tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
            if metadata["version"] > VERSION:
                raise FgbrError("these weights need a newer fgbr", path=path)
            recipe, notes = parse_recipe(metadata["recipe"], path), dict(metadata["notes"])
        except (SafetensorError, KeyError, TypeError, ValueError) as error:
            raise FgbrError("not an fgbr weights file, or a damaged one", path=path) from error
        return cls(
            recipe,
            select_by_prefix("net.", tensors),
            select_by_prefix("graph.", tensors),
            tensors.get("rho"),
            notes,
            select_by_prefix("cascade.", tensors),
        )
