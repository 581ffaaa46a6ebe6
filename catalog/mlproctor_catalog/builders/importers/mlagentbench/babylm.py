"""MLAgentBench's babylm: a player loads the saved language model, and the judge holds the test text."""

import shutil
from pathlib import Path

import numpy as np

from mlproctor_catalog.builders.importers import files
from mlproctor_catalog.builders.importers.conversion import Conversion, Draft
from mlproctor_catalog.builders.importers.downloads.pretrained import TOKENIZER, find_model, give_model
from mlproctor_catalog.builders.importers.downloads.starter_edits import edit_starter
from mlproctor_catalog.builders.importers.outcome import Need
from mlproctor_catalog.builders.importers.own_judges import MODEL_RULE, install_language_judge
from mlproctor_catalog.builders.importers.packages import requirements, stop_if_lacking
from mlproctor_catalog.builders.importers.preparing import TASK_SCRIPTS, find_raw, prepare, unpacked
from mlproctor_catalog.builders.importers.sources import Sources
from mlproctor_catalog.errors import TaskError
from mlproctor_catalog.format.grading import PLAYER_FILES, STARTER

_URL = "https://github.com/babylm/babylm.github.io/raw/main/babylm_data.zip"
_DATA, _TEST = "babylm_data", "babylm_test"
_PUBLIC = {"babylm_10M": ".train", "babylm_dev": ".dev"}
_GPT2 = "openai-community/gpt2"
# Not a zip, whose modules would be imported in place of the player's.
_ARTIFACT = "output.tar"
# A player has no GPU, so it cannot score the whole test text.
_WINDOWS = 256
# Later releases lack names that the starter imports, and run no data set's script.
_PACKAGES = (
    "accelerate==0.27.2",
    "datasets==2.19.2",
    "numpy<2",
    "pandas<2.3",
    "pyarrow<18",
    "torch",
    "transformers==4.38.2",
)


def convert(conversion: Conversion, draft: Draft) -> Draft:
    raw = find_raw(conversion, f"{_DATA}.zip", _DATA)
    texts = files.files_in(unpacked(conversion, raw)) if raw else []
    if (top := next((file.parents[1] for file in texts if file.parent.name == _TEST), None)) is None:
        conversion.lack(
            Need.DOWNLOAD, "it needs the BabyLM text of 2023", f"save {_URL} in DIR, and pass --raw DIR"
        )
    model = find_model(conversion, _GPT2, TOKENIZER)
    draft.job_packages = requirements(conversion, Sources(), _PACKAGES)
    stop_if_lacking(conversion, draft.job_packages)
    assert top
    _give_text(conversion, top)
    draft.links[_DATA] = f"/data/{_DATA}"
    name = give_model(conversion, _GPT2, model)
    draft.links[name] = f"/data/{name}"
    _give_starter(conversion)

    def lay_out(work: Path) -> None:
        files.copy(top / _TEST, work / "texts", top)
        files.copy(conversion.data / name, work / "model", conversion.data)
        shutil.copyfile(TASK_SCRIPTS / "causal_windows.py", work / "causal_windows.py")

    step = ["script", ".", "causal_windows.py", "model", "texts", str(_WINDOWS)]
    work = prepare(conversion, lay_out, [step], draft.job_packages)
    windows = np.load(work / "windows.npy")
    draft.grading = install_language_judge(conversion, windows, perplexity=True)
    files.copy(
        TASK_SCRIPTS / "causal_player.py", conversion.grader / PLAYER_FILES / "model_player.py", TASK_SCRIPTS
    )
    draft.examples = [files.move(work / _ARTIFACT, conversion.grader / STARTER / _ARTIFACT)]
    draft.artifact, draft.kind, draft.adapter = _ARTIFACT, "model", {}
    draft.rules += [
        "train.py writes that archive, of the `config.json` and `model.safetensors` in `output/`.",
        "`AutoModelForCausalLM` must load them with no code of yours, and no prediction may depend on later tokens.",
        f"The grader cuts held-out text into windows of {windows.shape[1]} tokens with the tokenizer in `{name}/`, "
        "so train with that one.",
        MODEL_RULE,
        "The data set's `test` split is a copy of `validation`.",
    ]
    conversion.moved(f"env/{_DATA}/{_TEST}", "it is the text on which the model is scored")
    conversion.note(
        f"The perplexity is of {len(windows)} windows spread over the test text, and always by GPT-2's tokenizer: "
        "under their grader, an agent could lower it by choosing another."
    )
    return draft


def _give_text(conversion: Conversion, top: Path) -> None:
    for name, suffix in _PUBLIC.items():
        if not (found := [file for file in files.files_in(top / name) if file.suffix == suffix]):
            raise TaskError(f"the download has no {suffix} files in {name}/")
        for file in found:
            files.copy(file, conversion.data / _DATA / name / file.name, top)


def _give_starter(conversion: Conversion) -> None:
    loader = "babyLM_for_hf.py"
    for name in ("train.py", loader):
        files.copy(conversion.source / "env" / name, conversion.starter / name, conversion.source)
    changes = {
        "import evaluate\n": "import tarfile\n",
        'metric = evaluate.load("accuracy")': "",
        "metric.compute(predictions=preds, references=labels)": '{"accuracy": float((preds == labels).mean())}',
        "metrics = train_result.metrics": (
            f'with tarfile.open("{_ARTIFACT}", "w") as archive:\n'
            '            for name in ("config.json", "model.safetensors"):\n'
            "                archive.add(os.path.join(training_args.output_dir, name), name)\n\n"
            "        metrics = train_result.metrics"
        ),
    }
    edit_starter(conversion, "train.py", changes, f"it downloads no metric, and writes {_ARTIFACT}")
    to_validation = {f'"{_TEST}"), "split": "test"': '"babylm_dev"), "split": "dev"'}
    edit_starter(conversion, loader, to_validation, "its test split is the validation text")
