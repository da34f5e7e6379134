"""XIM, HND and HIS files and their side files, written the slow and plain way."""

import struct

import numpy as np

SCAN_UID = "1.3.46.423632.77.1"


def picture(seed=0, shape=(24, 32)):
    return np.random.default_rng(seed).integers(100, 60_000, shape)


def compress(pixels):
    flat, columns = [int(value) for value in pixels.ravel()], pixels.shape[1]
    packed, codes = [struct.pack("<i", value) for value in flat[: columns + 1]], []
    for at in range(columns + 1, len(flat)):
        difference = flat[at] - flat[at - 1] - flat[at - columns] + flat[at - columns - 1]
        codes.append(0 if -128 <= difference < 128 else 1 if -(2**15) <= difference < 2**15 else 2)
        packed.append(struct.pack("<" + "bhi"[codes[-1]], difference))
    fours = (codes[at : at + 4] for at in range(0, len(codes), 4))
    return bytes(sum(c << 2 * i for i, c in enumerate(four)) for four in fours), b"".join(packed)


def _counted(data):
    return struct.pack("<i", len(data)) + data


def xim(pixels, compressed=True, **properties):
    """A property of None is left out."""
    properties = {
        "KVSourceRtn": 180.0,
        "KVSourceVrt": 100.0,
        "KVDetectorVrt": -50.0,
        "KVDetectorLat": -16.0,
        "KVDetectorLng": 0.0,
        "PixelWidth": 39.73 / pixels.shape[1],
        "PixelHeight": 39.73 / pixels.shape[1],
        "AcquisitionId": 7,
        "ImageSourceId": "KVModule",
    } | properties
    properties = {name: value for name, value in properties.items() if value is not None}
    parts = [b"\0VMS.XI\0", struct.pack("<6i", 1, *pixels.shape[::-1], 20, 4, compressed)]
    if compressed:
        parts += [*map(_counted, compress(pixels)), struct.pack("<i", 4 * pixels.size)]
    else:
        parts.append(_counted(pixels.astype("<i4").tobytes()))
    parts.append(struct.pack("<4i", 2, 0, 0, len(properties)))
    for name, value in properties.items():
        parts.append(_counted(name.encode()))
        if isinstance(value, str):
            parts.append(struct.pack("<i", 2) + _counted(value.encode()))
        else:
            parts.append(struct.pack(*("<ii", 0) if isinstance(value, int) else ("<id", 1), value))
    return b"".join(parts)


def hnd(pixels, angle_deg=0.0, patient_id=""):
    header = bytearray(b"VARIAN_VA_INTERNAL_HND_1.0".ljust(1024, b"\0"))
    struct.pack_into("<8s8s16s", header, 44, b"20270104", b"09:30:00", patient_id.encode())
    struct.pack_into("<II", header, 120, *pixels.shape[::-1])
    struct.pack_into("<dd", header, 352, *[397.3 / pixels.shape[1]] * 2)
    struct.pack_into("<d", header, 432, angle_deg)
    return bytes(header) + b"".join(compress(pixels))


def his(*frames):
    rows, columns = frames[0].shape
    header = bytearray(b"\x00\x70\x44\x00".ljust(100, b"\0"))
    struct.pack_into("<6H10xH", header, 10, 32, 1, 1, columns, rows, len(frames), 4)
    return bytes(header) + (65_535 - np.array(frames)).astype("<u2").tobytes()


def frames_xml(angles_deg, patient_id="E1", scan_uid=SCAN_UID):
    frames = "".join(
        f"<Frame><Seq>{at + 1}</Seq><DeltaMs>{182 * at}</DeltaMs><GantryAngle>{angle}</GantryAngle>"
        f"<UCentre>{115 + at}</UCentre><VCentre>-1.5</VCentre></Frame>"
        for at, angle in enumerate(angles_deg)
    )
    return (
        "<ProjectionSet><Station><StationName>VERSA</StationName></Station><Patient>"
        f"<FirstName>Test</FirstName><LastName>Case</LastName><ID>{patient_id}</ID></Patient>"
        f"<Treatment><ID>1:LUNG</ID></Treatment><Image><kV>120</kV><DicomUID>{scan_uid}</DicomUID>"
        f"</Image><Frames>{frames}</Frames></ProjectionSet>"
    )


def projection_info(fan="HalfFan"):
    return (
        "<ProjectionInfo><CalibratedSAD>1000.5</CalibratedSAD><CalibratedSID>1499</CalibratedSID>"
        "<CalibratedDetectorOffsetX>1.5</CalibratedDetectorOffsetX><CalibratedDetectorOffsetY>0.5"
        f"</CalibratedDetectorOffsetY><FanType>{fan}</FanType><DetectorPosLat>-148</DetectorPosLat>"
        "</ProjectionInfo>"
    )


SCAN_XML = (
    '<Scan xmlns="urn:example:scan"><Calibrations><SID>1800</SID></Calibrations><Acquisitions>'
    "<SAD>1000</SAD><SID>1540</SID><ImagerLat>-175</ImagerLat></Acquisitions></Scan>"
)


def dbf(names, records):
    width = 32
    fields = b"".join(struct.pack("<11sc4xB15x", name.encode(), b"C", width) for name in names)
    sizes = len(records), 33 + len(fields), 1 + width * len(names)
    rows = "".join(" " + "".join(str(cell).ljust(width) for cell in row) for row in records)
    return struct.pack("<4BIHH20x", 3, 127, 1, 4, *sizes) + fields + b"\r" + rows.encode() + b"\x1a"


def write(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return folder


def xvi_frames(count=3, seed=0, scan_uid=SCAN_UID):
    return {f"{at + 1:05}.{scan_uid}.his": his(picture(seed + at)) for at in range(count)}


def truebeam_frames(count=3, seed=0, **properties):
    return {
        f"Acquisitions/7/Proj_{at:05}.xim": xim(
            picture(seed + at), KVSourceRtn=180.0 - 10 * at, **properties
        )
        for at in range(count)
    }
