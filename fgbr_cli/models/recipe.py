"""Recipes by name, from TOML files, and from the metadata of weights."""

import tomllib
from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from fgbr_cli.errors import FgbrError
from fgbr_cli.settings.training import RECIPES, Recipe

MAX_BYTES = 1 << 16
MAX_ANCHOR_COUNT = 16
_CHOICES = {"gate": ("foreground", "image", "none"), "non_local": ("pairwise", "self", "none")}
# Wider than any real use, but a file cannot request a network that exhausts the memory.
_RANGES = {
    "widths": (8, 1024),
    "anchors": (0.5, 32),
    "head_blocks": (0, 8),
    "hidden_widths": (1, 4096),
    "ranks": (0, 1024),
    "pixels": (64 * 64, 3840 * 2160),
    "crop": (32, 448),
    "context": (1, 4),
    "classifier_crop": (32, 256),
    "classifier_context": (1, 4),
    "canvas": (64, 2048),
    "batch": (2, 1024),
    "cuda_batch": (2, 1024),
    "crops": (1, 256),
    "learning_rate": (0, 1),
    "weight_decay": (0, 1),
    "variety": (0, 1),
    "stills_share": (0.01, 0.99),
    "large_object_share": (0, 1),
    "rho_rounds": (0, 100),
    "rho_steps": (1, 10**6),
    "seed": (0, 2**32),
}


def read_recipe(name: str) -> Recipe:
    """`name` is a key of RECIPES, or the path of a TOML file of changes to one of them."""
    if name in RECIPES:
        return RECIPES[name]
    if not (path := Path(name)).is_file():
        raise FgbrError(f"no such file, and the named recipes are {', '.join(RECIPES)}", path=path)
    if path.stat().st_size > MAX_BYTES:
        raise FgbrError(f"a recipe may have at most {MAX_BYTES:,} bytes", path=path)
    try:
        return parse_recipe(tomllib.loads(path.read_text("utf-8-sig")), path)
    except UnicodeDecodeError as error:
        raise FgbrError("not UTF-8 text; save it as UTF-8", path=path) from error
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise FgbrError(f"not valid TOML: {error}", path=path) from error


def parse_recipe(values: Mapping[str, Any], path: Path) -> Recipe:
    """Validate `values` and apply them to the recipe named by `base`. Errors name `path`."""
    changes = {key.lower(): value for key, value in dict(values).items()}
    if (base := RECIPES.get(str(changes.pop("base", "default")))) is None:
        raise FgbrError(f"base must be one of {', '.join(RECIPES)}", path=path)
    defaults = asdict(base)
    for key in changes.keys() - defaults.keys():
        raise FgbrError(f"unknown key {key!r}; the keys are {', '.join(defaults)}", path=path)
    try:
        recipe = msgspec.convert(defaults | changes, Recipe)
        _validate_recipe(recipe)
    except (msgspec.ValidationError, ValueError) as error:
        raise FgbrError(str(error).replace("`$.", "`"), path=path) from error
    return recipe


def _validate_recipe(recipe: Recipe) -> None:
    for key, choices in _CHOICES.items():
        if (value := getattr(recipe, key)) not in choices:
            raise ValueError(f"{key} must be one of {', '.join(choices)}, not {value!r}")
    for key, (minimum, maximum) in _RANGES.items():
        for value in np.ravel(getattr(recipe, key)).tolist():
            if not minimum <= value <= maximum:
                raise ValueError(f"{key} must be between {minimum} and {maximum}, not {value!r}")
    if not 3 <= len(recipe.widths) <= 5:
        raise ValueError("widths needs 3 to 5 levels")
    if not 1 <= len(recipe.anchors) <= MAX_ANCHOR_COUNT:
        raise ValueError(f"anchors needs 1 to {MAX_ANCHOR_COUNT} entries")
    if recipe.canvas % recipe.size_step:
        raise ValueError(f"canvas must be a multiple of {recipe.size_step}")
    if recipe.classifier_crop % 8:
        raise ValueError("classifier_crop must be a multiple of 8")
