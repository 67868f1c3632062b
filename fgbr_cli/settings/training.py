"""Defaults for labelling and training."""

from dataclasses import dataclass

FINEST_STRIDE = 8  # pixels between the anchors of the first level
DEFAULT_CLASSIFIER = "mobilenetv4_conv_small.e2400_r224_in1k"  # for a recipe that names none


@dataclass(frozen=True)
class TeacherSettings:
    model: str = "facebook/detr-resnet-50"
    interval: float = 1.0  # seconds between labelled frames
    sides: tuple[int, ...] = (480, 640, 800)  # pixels; short sides, each also flipped
    longest_side: int = 1333  # pixels; the maximum in the teacher's training
    tile: float = 0.6  # fraction of the frame's width and height in each of four tiles; 0 for none
    tile_side: int = 608  # pixels
    label_threshold: float = 0.65  # minimum agreement among the views for a label
    ignore_threshold: float = 0.25  # minimum agreement for an ignored region


QUICK_TEACHER = TeacherSettings(sides=(512, 704), tile=0)
WEIGHTS_TEACHER = TeacherSettings(label_threshold=0.42, ignore_threshold=0.2)  # on fgbr's scores


@dataclass(frozen=True)
class Recipe:
    """The architecture of the networks and their training parameters. Stored with the weights."""

    # Foreground gating stage
    backbone: str = "mobilenetv4_conv_small.e2400_r224_in1k"
    widths: tuple[int, ...] = (64, 128, 128)  # channels of each level, from stride 8 upwards
    anchors: tuple[tuple[float, float], ...] = ((4.0, 4.0),)  # width and height, in strides
    top_down: bool = True
    head_blocks: int = 1  # residual blocks before each level's prediction
    gate: str = "foreground"  # or "image" or "none", as in the paper's Table II
    light_gate: bool = False  # the gate starts with one convolution of stride 4, not two of 2
    hidden_widths: tuple[int, ...] = ()  # channels of each prunable layer; empty is all of them
    ranks: tuple[int, ...] = ()  # of each residual block's factorized convolutions; 0 is dense
    pixels: int = 640 * 360  # area to which frames are scaled
    close_ups: bool = True  # whether tiled inference may run on larger frames

    # Background refining stage
    refiner: str = "mobilenetv4_conv_small.e2400_r224_in1k"
    crop: int = 64  # pixels
    context: float = 1.5  # size of a crop relative to its proposal
    non_local: str = "pairwise"  # or "self" or "none", as in the paper's Table IV

    # Track classifier
    classifier: str = "none"  # a timm ResNet or MobileNet; with "none" the stages name the class
    classifier_crop: int = 96  # pixels
    classifier_context: float = 1.2  # size of a crop relative to its box

    # Training
    pretrained: bool = True  # start the backbones from timm's ImageNet weights
    canvas: int = 352  # pixels; the side of a training image
    batch: int = 7  # training images per step on a CPU
    cuda_batch: int = 64
    crops: int = 8  # second-stage crops from each training image
    learning_rate: float = 2e-3  # at a batch of 64; scaled by the square root of the batch
    weight_decay: float = 0.05
    augment: bool = True
    variety: float = 1.0  # strength of zoom, flip and mosaic augmentation
    stills_share: float = 0.3  # fraction of the samples, when there are both stills and video
    large_object_share: float = 0.0  # fraction of the images, each magnified around one object
    rho_rounds: int = 0  # alternations of shuffled steps with chronological ones, which learn rho
    rho_steps: int = 200  # chronological steps per round
    compile: bool = False  # on a CPU too; takes minutes and a C++ compiler, and suits long runs
    seed: int = 0

    @property
    def has_classifier(self) -> bool:
        return self.classifier != "none"

    @property
    def is_pruned(self) -> bool:
        return bool(self.light_gate or self.hidden_widths or self.ranks)

    @property
    def supports_flip(self) -> bool:
        """Whether training included horizontally flipped images, so that inference may use them."""
        return self.augment

    @property
    def supports_multi_scale(self) -> bool:
        """Whether training covered all scales. Weights adapted to a camera cover only its own."""
        return self.augment and self.variety >= 1

    @property
    def size_step(self) -> int:
        """Input sides must be multiples of this, since the top-down path doubles sizes exactly."""
        return FINEST_STRIDE << (len(self.widths) - 1) if self.top_down else 32


RECIPES = {
    "default": Recipe(),
    "paper": Recipe(
        backbone="resnet18.a1_in1k",
        widths=(128, 128, 128, 128, 128),
        anchors=((2.5, 2.5), (4.0, 4.0), (2.5, 5.0), (5.0, 2.5)),
        top_down=False,
        head_blocks=0,
        refiner="resnet50.a1_in1k",
        crop=224,
        canvas=320,
        batch=4,
        cuda_batch=16,
        crops=4,
        rho_rounds=3,
    ),
}
