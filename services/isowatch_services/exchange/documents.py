"""The storage classes of what a destination can ask for."""

from pydicom import uid

from isowatch.formats.header import CT_CLASSES

# By the words of `send`. The first of each is the usual one.
SOP_CLASSES: dict[str, tuple[uid.UID, ...]] = {
    "sr": (uid.ComprehensiveSRStorage,),
    "seg": (uid.SegmentationStorage,),
    "capture": (uid.SecondaryCaptureImageStorage,),
    "image": (uid.ParametricMapStorage,),
    "pdf": (uid.EncapsulatedPDFStorage,),
    "scan": CT_CLASSES,
}
