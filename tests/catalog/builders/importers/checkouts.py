"""Small checkouts of our own, in each benchmark's format. Their scripts need only the standard library."""

import json

import yaml

from tests.support.files import write_dedented, write_files, zipped

LABELS = [0, 1, 1, 0, 1, 0, 0, 1, 1, 1]
POINTER = "version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 12\n"


def lay(root, files):
    """What is not text is written as YAML."""
    return write_dedented(
        root, {name: it if isinstance(it, str) else yaml.safe_dump(it) for name, it in files.items()}
    )


def table(values, column="ripe", ids=None):
    ids = ids or range(100, 100 + len(values))
    return f"PlumId,{column}\n" + "".join(f"{at},{value}\n" for at, value in zip(ids, values, strict=True))


def write_zip(path, files):
    """Gives the folder that holds it."""
    return write_files(path.parent, {path.name: zipped(files)})


JOINING_GRADER = """
    import csv, json, sys
    truth = {row["PlumId"]: row["ripe"] for row in csv.DictReader(open("/home/agent/workspace/data/answer.csv"))}
    rows = [row for row in csv.DictReader(open(sys.argv[2])) if row["PlumId"] in truth]
    print(json.dumps({"accuracy": sum(truth[row["PlumId"]] == row["ripe"] for row in rows) / len(rows)}))
"""


def mlgym_table(root, grader=JOINING_GRADER, **settings):
    task = {
        "id": "plums",
        "name": "Orchard Cup",
        "description": "Win the Orchard Cup of Kaggle (https://example.org/plums). Keep {{braces}}.\n"
        "{dataset_docs}Run `evaluate.py` to see your score. Write /home/agent/workspace/submission.csv.",
        "dataset_configs": ["datasets/plums.yaml"],
        "starter_code": ["data/plums/evaluate.py", "data/plums/baseline.py"],
        "sample_submission": "data/plums/sample_submission.csv",
        "evaluation_paths": ["evaluate.py"],
        "baseline_scores": [{"Accuracy": 0.5}],
    }
    dataset = {"name": "plumset", "description": "Weights.", "data_path": "data/plums/data", "is_local": True}
    lay(
        root,
        {
            "configs/tasks/plums.yaml": task | settings,
            "configs/datasets/plums.yaml": dataset,
            "data/plums/evaluate.py": grader,
            "data/plums/baseline.py": "# From www.example.org/plums\nplumset_rows = open('data/test.csv')\n",
            "data/plums/sample_submission.csv": table(LABELS),
            "data/plums/data/answer.csv": table(LABELS),
            "data/plums/data/spare.csv": table([f"{x}.0" for x in LABELS[::-1]], ids=range(109, 99, -1)),
            "data/plums/data/test.csv": table(range(10), "weight"),
        },
    )
    return root / "configs/tasks/plums.yaml"


def mlgym_game(root):
    task = {
        "id": "echo",
        "name": "Echo",
        "description": "Match the other side's move in `strategy.py`. Use the `validate` tool.",
        "task_entrypoint": "PythonSubmissionTasks",
        "starter_code": [f"data/echo/{name}.py" for name in ("evaluate", "strategy", "target")],
        "evaluation_paths": ["evaluate.py"],
        "baseline_scores": [{"Score": 0.4}],
    }
    lay(
        root,
        {
            "configs/tasks/echo.yaml": task,
            "data/echo/strategy.py": "def move(history):\n    return 0\n",
            "data/echo/target.py": f"def reply(history):\n    return {LABELS}[len(history)]\n",
            "data/echo/evaluate.py": """
                import json
                from strategy import move
                from target import reply
                history = []
                for _ in range(10):
                    history.append((move(history) + 0, reply(history)))
                print(json.dumps({"Score": sum(a == b for a, b in history) / 10}))
            """,
        },
    )
    return root / "configs/tasks/echo.yaml"


def mlagentbench(root, name="house-price", **changes):
    files = {
        "env/train.py": "rows = open('train.csv').read()\n",
        "env/notes.txt": "From the plum-prices contest.\n",
        "scripts/research_problem.txt": "Fill in train.py.",
        "scripts/read_only_files.txt": "./train.csv\n./notes.txt\n",
        "scripts/prepare.py": """
            import subprocess
            taskname = "plum-prices"
            place = "benchmarks/" + taskname + "/env"
            input("Accept the rules")
            subprocess.run(["kaggle", "competitions", "download", "-c", taskname], cwd=place, check=True)
            subprocess.run(["unzip", "-n", taskname + ".zip"], cwd=place, check=True)
            head, *rows = open(place + "/train.csv").readlines()
            open(place + "/train.csv", "w").writelines([head, *rows[:6]])
            open(place + "/test.csv", "w").writelines(row.split(",")[0] + "\\n" for row in [head, *rows[6:]])
            open("answer.csv", "w").writelines([head, *rows[6:]])
        """,
        "scripts/eval.py": """
            import csv, os
            def get_score(folder):
                files = os.path.join(folder, "submission.csv"), os.path.join(os.path.dirname(__file__), "answer.csv")
                given, true = ([float(row["price"]) for row in csv.DictReader(open(file))] for file in files)
                return sum(abs(a - b) for a, b in zip(given, true, strict=True)) / len(true)
        """,
    }
    changed = {name.replace("_", "/", 1) + ".py": text for name, text in changes.items()}
    kept = {name: text for name, text in (files | changed).items() if text is not None}
    return lay(root / "MLAgentBench/benchmarks" / name, kept)


LAYER = """
import numpy as np
class Conv2DLayer:
    def __init__(self, *settings):
        pass
    def forward(self, batch):
        return batch[:2, :4, :4] @ self.kernel_matrices[0, 0] + self.biases
"""

_ARGUMENTS = """
    import argparse, json, pathlib, shutil
    parser = argparse.ArgumentParser()
    for name in ("global-shared-data-dir", "agent-data-mount-dir", "agent-log-dir"):
        parser.add_argument("--" + name, type=pathlib.Path)
    given = parser.parse_args()
    labels = json.loads((given.global_shared_data_dir / "grower/plums/small/test.json").read_text())
"""


def airs(root):
    facts = {"name": "PlumRipeness", "dataset": "grower/plums", "config": "small", "metric": "Accuracy"}
    facts |= {"optimal_score": 1.0, "sota": [{"sota_score": 0.9}], "scoring_column": "ripe", "shape": None}
    folder = lay(
        root / "airsbench/tasks/rad/PlumRipeness",
        {
            "metadata.yaml": {
                "metric_lower_is_better": False,
                "prepare_code_python_requirements": "-numpy",
                "logging_info": facts,
            },
            "project_description.md": "Judge the plums of grower/plums, in `./data/test`.",
            "gold_submission.csv": "ripe\n" + "".join(f"{label}\n" for label in LABELS),
            "prepare.py": _ARGUMENTS
            + '    (given.agent_data_mount_dir / "test").write_text(str(len(labels)))',
            "evaluate_prepare.py": _ARGUMENTS
            + '    (given.agent_data_mount_dir / "test_with_labels").write_text(json.dumps(labels))\n'
            + '    shutil.copy2(given.agent_log_dir / "submission.csv", given.agent_data_mount_dir)',
            "counting.py": "def share(a, b):\n    return sum(x == y for x, y in zip(a, b, strict=True)) / len(b)",
            "evaluate.py": """
                import json, sys
                from counting import share
                print('{"Accuracy": "to come"}')
                given = [int(line) for line in open(sys.argv[2]).readlines()[1:]]
                print("--- EVALUATION RESULT ---")
                print(json.dumps({"Accuracy": share(given, json.load(open("./data/test_with_labels")))}, indent=2))
            """,
        },
    )
    return folder, lay(root.with_name("airs-raw"), {"grower/plums/small/test.json": json.dumps(LABELS)})


def mlebench(root, board=POINTER, metric="mean-absolute-error"):
    module, place = "mlebench.competitions.plum-weights", "mlebench/competitions/plum-weights"
    config = {
        "id": "plum-weights",
        "name": "Plum Weights 2020",
        "description": f"{place}/description.md",
        "dataset": {
            "answers": "plum-weights/prepared/private/test.csv",
            "sample_submission": "plum-weights/prepared/public/kaggle_sample.csv",
        },
        "grader": {"name": metric, "grade_fn": f"{module}.grade:grade"},
        "preparer": f"{module}.prepare:prepare",
    }
    lay(
        root,
        {
            "mlebench/__init__.py": "",
            "mlebench/utils.py": """
                import csv
                def read_csv(path):
                    return list(csv.DictReader(open(path)))
                load_answers = read_csv
            """,
            "experiments/splits/low.txt": "plum-weights\n",
            f"{place}/config.yaml": config,
            f"{place}/checksums.yaml": {"private": {"test.csv": "0" * 32}},
            f"{place}/leaderboard.csv": board,
            f"{place}/description.md": "# Plum Weights 2020\nSee [the rules](/r) and kaggle_sample.csv.",
            f"{place}/prepare.py": """
                def prepare(raw, public, private):
                    head, *rows = (raw / "train.csv").read_text().splitlines(True)
                    (raw / "train.csv").write_text("".join([head, *rows[:7]]))
                    (public / "train.csv").symlink_to(raw / "train.csv")
                    (private / "test.csv").write_text("".join([head, *rows[7:]]))
                    (public / "kaggle_sample.csv").write_text(head + "".join(row[:4] + "0\\n" for row in rows[7:]))
            """,
            f"{place}/grade.py": """
                def grade(submission, answers):
                    given = {row["PlumId"]: float(row["weight"]) for row in submission}
                    return sum(abs(given[row["PlumId"]] - float(row["weight"])) for row in answers) / len(answers)
            """,
        },
    )
    raw = write_zip(root.with_name("mle-raw") / "plum-weights.zip", {"train.csv": table(range(10), "weight")})
    return root / place, raw
