"""Maps the class names of other tools and datasets to fgbr's classes."""

import re
from collections.abc import Iterable
from functools import cache

from fgbr_cli.settings.classes import CLASSES, LABELS, VEHICLES

_SYNONYMS = {
    "person": "pedestrian people human man woman child walker rider",
    "bicycle": "bike cycle pushbike",
    "motorcycle": "motorbike motor moto moped scooter",
    "car": "suv sedan taxi auto automobile vehicle",
    "van": "minivan minibus microbus panelvan deliveryvan cargovan campervan lgv lcv",
    "bus": "coach",
    "truck": "lorry hgv pickup pickuptruck trailer",
    # Ignored regions, and objects that belong to no single class.
    "object": "ignore ignored ignoredregion ignoreregion dontcare crowd cyclist motorcyclist "
    "tricycle awningtricycle rickshaw autorickshaw tuktuk ambulance firetruck tractor tram",
}
_LABEL_INDICES = {
    word: LABELS.index(name) for name, words in _SYNONYMS.items() for word in words.split()
} | {name: index for index, name in enumerate(CLASSES)}


def find_label(name: str) -> int | None:
    """Return an index into CLASSES, OBJECT for an ignored region, or None for another name."""
    return _LABEL_INDICES.get(_normalize_name(name))


def is_generic_vehicle(name: str) -> bool:
    return _normalize_name(name) == "vehicle"


def find_classes(names: Iterable[str]) -> tuple[str, ...]:
    """Return the classes that a label set with these class names covers.

    "van" is included only if a name means van. In any other label set, a van is a car.
    """
    names = list(names)
    labels = set(map(find_label, names))
    if any(map(is_generic_vehicle, names)):
        labels |= {LABELS.index(name) for name in VEHICLES if name != "van"}
    if classes := tuple(name for label, name in enumerate(CLASSES) if label in labels):
        return classes
    raise ValueError(
        f"none of its classes ({', '.join(names[:10])}) is one of {', '.join(CLASSES)}"
    )


@cache
def _normalize_name(name: str) -> str:
    """Remove letter case, punctuation and plural suffixes."""
    word = re.sub(r"[\W_]", "", name.lower())
    singulars = (word, word.removesuffix("s"), word.removesuffix("es"))
    return next((singular for singular in singulars if singular in _LABEL_INDICES), word)
