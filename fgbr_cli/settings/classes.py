"""The object classes and colors that fgbr reports."""

STAGE_CLASSES = ("person", "bicycle", "motorcycle", "car", "bus", "truck")  # both stages' outputs
CLASSES = (*STAGE_CLASSES, "van")  # only the track classifier distinguishes vans
LABELS = (*CLASSES, "object")  # "object" is a proposal, or another detector's box with no class
OBJECT = LABELS.index("object")
PERSON = LABELS.index("person")
TWO_WHEELERS = LABELS.index("bicycle"), LABELS.index("motorcycle")
VEHICLES = ("car", "van", "bus", "truck")

# Classes of one group are often confused, so they suppress each other's boxes and may share a
# track. Indexed like LABELS.
CLASS_GROUPS = (0, 1, 1, 2, 2, 2, 2, 3)

# "monochrome" is infrared or grayscale video; "gray" includes silver.
COLORS = (
    *("unknown", "monochrome", "black", "gray", "white", "red", "orange", "yellow"),
    *("green", "blue", "purple", "pink", "brown"),
)
