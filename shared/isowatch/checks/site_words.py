"""The site and side that a plan's label, or an imaging protocol's name, declares."""

import re

from isowatch.geometry.anatomy import Region

_HEAD, _CHEST, _PELVIS, _LIMB = (
    Region.HEAD_NECK,
    Region.THORAX_ABDOMEN,
    Region.PELVIS,
    Region.EXTREMITY,
)
_SPINE = r"[ctls]?spine|spinal|vertebra\w*|sacrum|[ct]\d\d?[ ][ctl]\d\d?|l[1-5][ ][ls][1-5]"
# A site near a border may be labelled as either neighbour. Each word is matched whole.
_SITES = {
    r"brain|wbrt|crani\w+|skull|head|orbit\w*|eye|parotid|tonsil|tongue|nasopharynx|oropharynx"
    r"|oral|sinus|scalp|face|pituitary|glio\w+|gbm|mening\w+|acoustic": {_HEAD},
    r"neck|hn|h n|headneck|laryn\w+|glottis|hypopharynx|thyroid|supraclav\w*|scv|c ?spine"
    r"|cervical spine|o?esoph\w*": {_HEAD, _CHEST},
    r"lung|[rl][ul]l|rml|thorax|thoracic|chest|chestwall|breast|mediastin\w+|heart|ribs?|sternum"
    r"|liver|stomach|gastric|adrenal|spleen|t ?spine": {_CHEST},
    r"abd|abdo|abdom\w+|pancrea\w+|kidney|renal|para ?aortic|retroperit\w+|l ?spine|lumbar"
    r"|flank": {_CHEST, _PELVIS},
    r"pelvi[sc]|prostate|prost|bladder|rectum|rectal|anus|anal|cervix|uterus|endometri\w+|vagina"
    r"|vulva|gyn|sacrum|iliac": {_PELVIS},
    r"hip|femur|femoral|thigh|groin|inguinal|buttock": {_PELVIS, _LIMB},
    r"shoulder|humer\w+|axilla|scapula|arm|forearm|elbow": {_HEAD, _CHEST, _LIMB},
    r"leg|knee|calf|tibia|ankle|foot|hand|wrist|extremity|limb": {_LIMB},
    r"csi|craniospinal|tbi|tmi": set(Region),
}
_PAIRED = (
    r"lung|breast|chest ?wall|cw|ribs?|kidney|renal|adrenal|hip|femur|thigh|groin|leg|knee|calf"
    r"|tibia|ankle|foot|shoulder|humerus|axilla|scapula|arm|forearm|elbow|hand|wrist|parotid"
    r"|tonsil|neck|orbit|eye|iliac|frontal|parietal|temporal|occipital|scv"
)
# "L" is also the lumbar spine and "RT" radiotherapy, so they count only beside a paired organ.
_SIDES = {
    "left": rf"left|lt|lul|lll|l (?:{_PAIRED})|(?:{_PAIRED}) l(?! ?\d| spine)",
    "right": rf"right|rul|rml|rll|rt? (?:{_PAIRED})|(?:{_PAIRED}) r(?! ?\d)",
}
# Machines have few presets, so a pelvis preset on an abdomen or a limb is usual.
_PRESETS = {
    r"head|brain|neck|hn|h n": {_HEAD, _LIMB},
    r"thorax|chest|lung|breast": {_CHEST, _LIMB},
    r"pelvis|prostate|abdomen": {_CHEST, _PELVIS, _LIMB},
}


def declared_regions(text: str) -> set[Region]:
    """Every region that the words allow; empty where they name none."""
    return _regions(_SITES, text)


def preset_regions(text: str) -> set[Region]:
    return _regions(_PRESETS, text)


def declared_side(text: str) -> str | None:
    """ "left" or "right"; None where the words name neither, or both."""
    if _says(r"bilat\w*|both", text):
        return None
    sides = [side for side, words in _SIDES.items() if _says(words, text)]
    return sides[0] if len(sides) == 1 else None


def names_spine(text: str) -> bool:
    return _says(_SPINE, text)


def names_bone(text: str) -> bool:
    return _says(rf"{_SPINE}|bone|ribs?|femur|humerus|iliac|sternum|scapula", text)


def _regions(table: dict[str, set[Region]], text: str) -> set[Region]:
    return {region for words, regions in table.items() if _says(words, text) for region in regions}


def _says(words: str, text: str) -> bool:
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})|[\W_]+", " ", text).lower()
    return re.search(rf"(?<![a-z])(?:{words})(?![a-z])", spaced) is not None
