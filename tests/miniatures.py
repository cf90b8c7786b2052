"""Small files in the formats that data sets are published in."""

import io
import json
import tarfile
import zipfile
import zlib
from itertools import product

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from PIL import Image

from dgbench import Workspace
from dgbench.data import digits
from dgbench.data.catalogue import open_dataset


def encode(pixels, format="PNG"):
    buffer = io.BytesIO()
    Image.fromarray(pixels).save(buffer, format)
    return buffer.getvalue()


def picture(name):
    """An image file that only this name gives."""
    return encode(np.random.default_rng(zlib.crc32(name.encode())).integers(0, 256, (8, 8, 3), np.uint8))


def pictures(names):
    return {name: picture(name) for name in names}


def write(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)
    return folder


def contents(folder):
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def zipped(files):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, content in files.items():
            archive.writestr(zipfile.ZipInfo(name), content)
    return buffer.getvalue()


def tarred(files):
    """A .tar.gz. A text in place of bytes makes a symbolic link to it."""
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w:gz") as archive:
        for name, content in files.items():
            member = tarfile.TarInfo(name)
            if isinstance(content, str):
                member.type, member.linkname, content = tarfile.SYMTYPE, content, b""
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return buffer.getvalue()


def write_digits(folder, seed, count):
    folder.mkdir(parents=True)
    for split in digits.SPLITS:
        images = np.random.default_rng([seed, len(split)]).integers(0, 256, (count, 28, 28), np.uint8)
        np.save(folder / f"{split}-images.npy", images)
        np.save(folder / f"{split}-labels.npy", np.arange(count) % 10)


def papers_data(folder):
    """A data folder with the papers' four data sets, as a few images of noise."""
    workspace = Workspace(folder)
    for name in ("pacs", "office-home"):
        dataset = open_dataset(name, workspace)
        for domain in dataset.domains:
            files = [f"{domain.name}/{label}/{n}.jpg" for label in dataset.classes[:3] for n in range(10)]
            write(dataset.root / "images", pictures(files))
            if name == "pacs":
                lists = {"train": [f for f in files if f[-5] < "8"], "crossval": [f for f in files if f[-5] >= "8"]}
                texts = {split: "".join(f"{file} 1\n" for file in listed) for split, listed in lists.items()}
                write(dataset.root / "splits", {f"{domain.name}_{s}_kfold.txt": t.encode() for s, t in texts.items()})
    for seed, domain in enumerate(open_dataset("digits-five", workspace).domains):
        write_digits(workspace.data / "digits-five" / domain.name, seed, 100)
    write_digits(workspace.data / "rotated-mnist" / "mnist", 9, 1000)
    return workspace.data


def parquet(rows, **names):
    """As the Hub's `datasets` library writes it. `names` are what a column's numbers stand for."""
    table, buffer = pa.Table.from_pylist(rows), io.BytesIO()
    features = {"image": {"_type": "Image"}} | {key: {"names": names[key], "_type": "ClassLabel"} for key in names}
    pq.write_table(table.replace_schema_metadata({"huggingface": json.dumps({"info": {"features": features}})}), buffer)
    return buffer.getvalue()


def sheet(header, rows):
    return "".join(",".join(map(str, row)) + "\n" for row in [header.split(","), *rows]).encode()


def camelyon17():
    """WILDS's folder. The hospitals are in no order, and a patient's number has leading zeros."""
    rows, names = [], []
    for number, (split, tumour, hospital) in enumerate(product((0, 0, 1), (0, 1), (3, 0, 4, 2, 1))):
        patient, node, x, y = f"{20 * hospital + number % 3:03}", number % 4, 32 * number, 96 + number
        rows.append([number, patient, node, x, y, tumour, 10 * hospital + node, hospital, split])
        names.append(f"patches/patient_{patient}_node_{node}/patch_patient_{patient}_node_{node}_x_{x}_y_{y}.png")
    metadata = sheet(",patient,node,x_coord,y_coord,tumor,slide,center,split", rows)
    return {"RELEASE_v1.0.txt": b"", "metadata.csv": metadata} | pictures(names)


def fmow():
    """WILDS's folder, with sequestered rows among the others and times on both sides of each new year."""
    countries = {"JPN": "Asia", "FRA": "Europe", "NAM": "Africa", "BOL": "Americas", "AUS": "Oceania"}
    codes, rows = [*countries, "KO-"], []
    for year in range(2002, 2018):
        for split in ("train", "seq", "val", "test"):
            many = (split, year) in (("val", 2014), ("test", 2017))
            for number in range(18 if many else 2):
                time = f"{year}-01-01T00:00:00Z" if number % 2 else f"{year}-12-31T23:59:59.500Z"
                label = ("zoo", "multi-unit_residential", "airport")[len(rows) % 5 % 3]
                rows.append([split, f"{label}_{len(rows)}_rgb.jpg", label, time, codes[len(rows) % 6]])
    mapping = [[f'"{code}, State of"', code[:2], code, region] for code, region in countries.items()]
    return {
        "RELEASE_v1.1.txt": b"",
        "rgb_metadata.csv": sheet("split,img_filename,category,timestamp,country_code", rows),
        "country_code_mapping.csv": sheet("name,alpha-2,alpha-3,region", mapping[::-1]),
    } | pictures(f"images/rgb_img_{number}.png" for number in range(len(rows)))


def guesses(pixels, label):
    """A prediction that depends on the image alone, and is right for about two in three."""
    return label if pixels.sum() % 3 else label ^ 1


def short_hash(pixels):
    return f"{zlib.crc32(np.asarray(pixels).tobytes()):08x}"
