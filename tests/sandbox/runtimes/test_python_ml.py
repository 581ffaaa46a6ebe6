"""The standard runtime for deep learning: its list, and real jobs in a real build of it."""

import dataclasses
import re
import threading

import pytest

from mlproctor_catalog.format import readers
from mlproctor_sandbox import named_runtimes
from mlproctor_sandbox.capture import Capture
from mlproctor_sandbox.interface import Command
from mlproctor_sandbox.named_runtimes import BuildError
from mlproctor_sandbox.runtimes import python, system
from mlproctor_sandbox.runtimes import python_ml as standard
from tests.sandbox.bench import LIMITS, MIB
from tests.support.python_ml import pins
from tests.support.repository import ROOT

ROOMY = dataclasses.replace(
    LIMITS, seconds=280, memory_bytes=4096 * MIB, processes=512, disk_bytes=512 * MIB, shm_bytes=64 * MIB
)
READERS = """
import numpy as np, pandas as pd
table = pd.DataFrame({"x": np.arange(60.0), "y": np.arange(60) // 30})
picture = np.full((32, 48, 3), 200, np.uint8)

import polars, pyarrow.feather
table.to_parquet("t.parquet"); table.to_feather("t.feather"); table.to_excel("t.xlsx", index=False)
read = polars.read_parquet("t.parquet"), pyarrow.feather.read_table("t.feather"), pd.read_excel("t.xlsx")
print("tables", *(each.shape for each in read))

import lightgbm, xgboost
models = lightgbm.LGBMClassifier(n_estimators=5, verbose=-1), xgboost.XGBClassifier(n_estimators=5)
print("boosting", *(model.fit(table[["x"]], table.y).score(table[["x"]], table.y) > 0.9 for model in models))

import cv2, matplotlib.pyplot, PIL.Image
PIL.Image.fromarray(picture).save("p.jpg")
print("images", cv2.imread("p.jpg").shape, matplotlib.pyplot.imread("p.jpg").shape)

import av
with av.open("v.mp4", "w") as video:
    stream = video.add_stream("libx264", rate=5, width=48, height=32)
    for frame in [*(av.VideoFrame.from_ndarray(picture) for _ in range(5)), None]:
        video.mux(stream.encode(frame))
print("video", len(list(av.open("v.mp4").decode())), cv2.VideoCapture("v.mp4").read()[1].shape)

import librosa, soundfile
for name in (sounds := ("a.flac", "a.mp3", "a.ogg", "a.wav")):
    soundfile.write(name, np.sin(np.arange(8000) / 5) / 2, 8000)
print("audio", {soundfile.read(name)[1] for name in sounds}, librosa.get_samplerate("a.ogg"))

import nibabel, pydicom
scan = pydicom.Dataset()
scan.SOPClassUID = pydicom.uid.CTImageStorage
scan.set_pixel_data(picture[..., 0], "MONOCHROME2", 8)
scan.save_as("s.dcm", enforce_file_format=True)
nibabel.save(nibabel.Nifti1Image(picture, np.eye(4)), "s.nii.gz")
print("scans", pydicom.dcmread("s.dcm").pixel_array.shape, nibabel.load("s.nii.gz").shape)

import h5py, py7zr
with h5py.File("a.h5", "w") as arrays, py7zr.SevenZipFile("a.7z", "w") as archive:
    arrays["p"] = picture
    archive.write("p.jpg")
print("containers", h5py.File("a.h5")["p"].shape, py7zr.SevenZipFile("a.7z").getnames())
"""
NETWORKS = """
import PIL.Image, sentence_transformers, timm, torch, torchvision, transformers
PIL.Image.new("RGB", (32, 32)).save("p.png")
batch = torchvision.io.decode_image("p.png")[None].float()
print(*timm.create_model("resnet10t", num_classes=3).eval()(batch).shape)
small = transformers.BertConfig(vocab_size=9, hidden_size=8, num_hidden_layers=1, num_attention_heads=1)
transformers.BertModel(small).save_pretrained("bert")
print(*transformers.AutoModel.from_pretrained("bert")(torch.tensor([[1, 2]])).last_hidden_state.shape)
"""


def printed(bench, runtime, code):
    (bench.work / "job.py").write_text(code)
    command = Command(["python3", "job.py"], {}, bench.work, bench.data, ROOMY, runtime=runtime.name)
    stdout, stderr = Capture(), Capture()
    assert bench.execute(command, stdout, stderr, threading.Event()).exit_code == 0, stderr.text()
    return stdout.text().splitlines()


def test_every_package_is_pinned_and_the_default_runtimes_are_at_the_tested_versions():
    lines = [line for line in standard.PINS.read_text().splitlines() if not line.startswith("#")]
    assert all(re.fullmatch(r"[\w.-]+==[\w.]+( ; .+)?", line) for line in lines)
    assert set(python.PACKAGES) <= set(standard.packages()) <= dict(pins()).keys()
    tested = re.findall(r"^(\S+)==(\S+)$", (ROOT / "constraints.txt").read_text(), re.MULTILINE)
    assert {each for each in tested if each[0] in python.PACKAGES} <= pins()


def test_it_has_the_reader_that_each_refusal_names():
    assert {kind.usual_reader for kind in readers.KINDS} <= set(standard.packages())


def test_a_machine_with_no_compiler_is_told_before_anything_is_fetched(tmp_path, monkeypatch):
    monkeypatch.setattr(system, "SEARCH_PATH", str(tmp_path))
    said = []
    with pytest.raises(BuildError, match=r"no g\+\+.*apt install"):
        named_runtimes.build("python-ml", cache=tmp_path, progress=said.append)
    assert (said, named_runtimes.listing(tmp_path)) == ([], [])


def test_each_reader_opens_a_file_of_its_kind(python_ml, bubblewrap):
    assert printed(bubblewrap, python_ml, READERS) == [
        "tables (60, 2) (60, 2) (60, 2)",
        "boosting True True",
        "images (32, 48, 3) (32, 48, 3)",
        "video 5 (32, 48, 3)",
        "audio {8000} 8000",
        "scans (32, 48) (32, 48, 3)",
        "containers (32, 48, 3) ['p.jpg']",
    ]


@pytest.mark.thorough
def test_networks_for_images_and_for_text_run(python_ml, bubblewrap):
    """In CI, tests/service/test_deep_learning.py runs real ones."""
    assert printed(bubblewrap, python_ml, NETWORKS) == ["1 3", "1 2 8"]


@pytest.mark.thorough
def test_torch_compiles_and_librosa_resamples(python_ml, bubblewrap):
    code = (
        "import librosa, soundfile, torch\n"
        "print(torch.compile(lambda x: x.relu() * 2, fullgraph=True)(torch.arange(-1.0, 2)).tolist())\n"
        "soundfile.write('a.ogg', torch.zeros(8000).numpy(), 8000)\n"
        "print(librosa.feature.melspectrogram(y=librosa.load('a.ogg')[0]).shape)"
    )
    assert printed(bubblewrap, python_ml, code) == ["[0.0, 0.0, 2.0]", "(128, 44)"]
