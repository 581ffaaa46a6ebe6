"""An official evaluation on its way to the stand-in."""

import uuid

from mlproctor_broker.broker import Broker
from mlproctor_broker.platforms.kaggle.adapter import KagglePlatform
from mlproctor_broker.platforms.kaggle.settings import KaggleSettings
from mlproctor_controller.evaluations import submissions
from mlproctor_controller.lifecycle.retry import retry_blocked
from tests.support.kaggle import Contest
from tests.support.tasks import write_task

SLUG = "zanzibar-widgets"
COPIES_THE_SAMPLE = """
import os, shutil
shutil.copy(os.path.join(os.environ["PROCTOR_DATA"], "sample_submission.csv"), os.environ["PROCTOR_OUTPUT"])
"""


class Exam:
    """One official evaluation, a real controller, and a broker whose every try the test asks for."""

    def __init__(self, rules, kaggle, task, content, code, settings):
        self.rules, self.kaggle = rules, kaggle
        data = {"sample_submission.csv": b"id,y\nvisible,0\n", "test.csv": b"id,x\n"}
        self.contest = kaggle.contests[SLUG] = Contest(code=code, data=data)
        self.run = rules.begin(task)
        self.content = content
        rules.write(self.run, content, "submission.zip" if code else "submission.csv")
        self.id = rules.evaluate(self.run).id
        self.restart(**settings)

    def restart(self, **settings):
        platform = KagglePlatform(KaggleSettings(**self.kaggle.settings | settings))
        self.broker = Broker(self.rules.controller, {"kaggle": platform}, "broker")

    @property
    def row(self):
        return self.rules.evaluations(self.run)[0]

    def process(self, times=1):
        """Stops early once the evaluation is final."""
        for _ in range(times):
            self.broker.process(self.id)
            if (row := self.row).state.final:
                break
        return row

    def end(self):
        row = self.process(30)
        assert row.state.final, row.platform_message
        return row

    def retry(self):
        self.rules.as_operator(self.run, retry_blocked)

    def seen_by_agent(self):
        return self.rules.on(self.run, submissions.view, self.row).model_dump_json()

    def ours(self):
        return [each for each in self.contest.submissions if self.id in each["description"]]


def official_task(folder, *, code=False, score_field="private", tier="easy", competition=SLUG):
    settings = write_task(folder, f"task-{uuid.uuid4().hex[:8]}", official=True, tier=tier) / "task.toml"
    text = settings.read_text().replace('score_field = "private"', f'score_field = "{score_field}"')
    text = text.replace(f'competition = "{SLUG}"', f'competition = "{competition}"')
    settings.write_text(text.replace("[submission]", '[submission]\nkind = "code"') if code else text)
    return folder
