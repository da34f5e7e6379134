"""Gives the product something past each stated limit, with little memory and processor time left.

It runs in a process of its own, and prints what each refusal said.
"""

import json
import resource
import sys
import zipfile
import zlib
from io import BytesIO
from pathlib import Path

import numpy as np
import psutil
import pyarrow as pa
import pyarrow.parquet as pq
from pydicom import uid
from pydicom.filewriter import write_file_meta_info
from pynetdicom import AE

from isowatch.errors import InputError
from isowatch.formats import ct_slices, files, list_mode, tables, treatment_table
from isowatch.formats.ct_scan import read_ct_series
from isowatch.formats.frames import FrameSeries
from isowatch.formats.header import read_header
from isowatch.formats.rt_image import ProjectionScan, rt_image
from isowatch.formats.toml_files import read_toml
from isowatch.geometry.projection import Frame, PanelGeometry
from isowatch.geometry.volume import Volume
from isowatch_services.core.access import accounts
from isowatch_services.core.node import Node
from isowatch_services.core.settings import Settings
from isowatch_services.dashboard.app import create_app
from isowatch_services.listener.storage import listening
from tests.support import scans
from tests.support.programs import free_ports

SPARE_MB, SPARE_CPU_S = 256, 30
folder = Path(sys.argv[1])


def saved(dataset, name="object", **changes):
    dataset.update(changes)
    dataset.save_as(folder / name, enforce_file_format=True)
    return folder / name


def slices(count, side=8):
    hu = np.indices((count, side, side), np.int16)[2]
    return scans.images_of(Volume(hu, (1.0, 1.0, 1.0), (0.0, 0.0, 0.0)))


def projection(**changes):
    frame = Frame(np.ones((8, 8), np.uint16), PanelGeometry(0, 1000, 1500, (1, 1)), 0)
    path = saved(rt_image(frame, ProjectionScan("P1"), 1), **changes)
    return FrameSeries([files.FoundFile("kV", path)]).bad_files[0].reason


def zip_that_claims(size):
    with zipfile.ZipFile(content := BytesIO(), "w") as archive:
        archive.writestr("events", b"0")
        archive.filelist[0].file_size = size
    return content.getvalue()


def deflated_object():
    meta = scans.dicom_object(uid.RTImageStorage).file_meta
    meta.TransferSyntaxUID = uid.DeflatedExplicitVRLittleEndian
    deflater = zlib.compressobj(wbits=-zlib.MAX_WBITS)
    megabyte = deflater.compress(bytes(2**20)) + deflater.flush(zlib.Z_FULL_FLUSH)
    with (folder / "deflated").open("wb") as file:
        file.write(bytes(128) + b"DICM")
        write_file_meta_info(file, meta, enforce_standard=False)
        file.write(megabyte * 2000 + deflater.flush())
    return read_header(folder / "deflated")


def ct_far_apart():
    images = slices(12, 256)
    images[-1].ImagePositionPatient = [0, 0, ct_slices._FURTHEST_MM]
    return read_ct_series(scans.save(images, folder / "ct"))[0].faults


def parquet_rows():
    million = pa.table({"mm": pa.nulls(10**6, pa.int8())})
    with pq.ParquetWriter(folder / "long.parquet", million.schema) as writer:
        for _ in range(tables.MAX_ROWS // 10**6 + 1):
            writer.write_table(million)
    return tables.read_table(folder / "long.parquet", [tables.Column("mm", gaps=True)])


def treatment_rows():
    rows = "P1,2026-06-01,L1\n" * 2 * treatment_table.MAX_ROWS
    (folder / "long.csv").write_text("patient_id,date,machine\n" + rows)
    return treatment_table.records_of(folder / "long.csv")


def zip_bytes():
    (folder / "large.zip").write_bytes(zip_that_claims(files.MAX_ZIP_BYTES + 1))
    return next(files.find_files([folder / "large.zip"], folder)).reason


def list_mode_bytes():
    dataset = scans.dicom_object(uid.RawDataStorage)
    block = dataset.private_block(list_mode.PRIVATE_GROUP, list_mode.PRIVATE_CREATOR, create=True)
    block.add_new(list_mode.TABLES_ELEMENT, "OB", zip_that_claims(list_mode.MAX_TABLE_BYTES + 1))
    return list_mode.unwrap(saved(dataset), folder / "tables")


def toml_bytes():
    with (folder / "large.toml").open("wb") as file:
        file.truncate(2**30)
    return read_toml(folder / "large.toml")


def object_and_associations():
    entity = AE("LINAC")
    entity.add_requested_context(uid.RTImageStorage, uid.ExplicitVRLittleEndian)
    large = scans.dicom_object(uid.RTImageStorage)
    large.add_new("PixelData", "OW", bytes(2**22))
    with listening(node):
        first, second = (entity.associate("127.0.0.1", port) for _ in range(2))
        answer = first.send_c_store(large)
        first.release()
    return f"{answer.ErrorComment}; {second.acceptor.primitive.reason_str}"


def upload():
    claim = {"CONTENT_LENGTH": str(2**40), "CONTENT_TYPE": "multipart/form-data; boundary=x"}
    answer = client.post("/api/v1/prompt-gamma", environ_overrides=claim)
    return f"{answer.status_code} {answer.text}"


CASES = {
    "CT pixels": lambda: read_ct_series([saved(slices(1)[0], Rows=60000, Columns=60000)]),
    "CT slices": lambda: read_ct_series([saved(slices(1, 512)[0])] * 5000),
    "projection pixels": lambda: projection(Rows=60000, Columns=60000),
    "frames": lambda: projection(NumberOfFrames=10**9),
    **{
        case.__name__.replace("_", " "): case
        for case in (
            *(ct_far_apart, deflated_object, parquet_rows, treatment_rows, zip_bytes),
            *(list_mode_bytes, toml_bytes, object_and_associations, upload),
        )
    },
}

(port,) = free_ports(1)
listener = {"port": port, "max_object_mb": 1, "max_associations": 1}
node = Node(Settings(data_dir=folder / "node", listener=listener))
client = create_app(node).test_client()
with node.database.write() as db:
    accounts.add_user(db, "script", "reviewer", "correct horse battery", "test")
    token = accounts.issue_token(db, accounts.named_user(db, "script"), "test")
client.environ_base["HTTP_AUTHORIZATION"] = f"Bearer {token}"

me = psutil.Process()
resource.setrlimit(resource.RLIMIT_DATA, (me.memory_info().data + (SPARE_MB << 20),) * 2)
resource.setrlimit(resource.RLIMIT_CPU, (int(sum(me.cpu_times()[:2])) + SPARE_CPU_S,) * 2)
said = {}
for name, case in (CASES | {"the cap itself": lambda: np.ones(SPARE_MB << 21, np.uint8)}).items():
    try:
        said[name] = str(case())
    except (InputError, MemoryError) as error:
        said[name] = f"{type(error).__name__}: {error}"
print(json.dumps(said))
