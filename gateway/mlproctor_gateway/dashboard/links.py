"""Where the pages that the static site shares with the dashboard point to."""

from urllib.parse import quote, urlencode

from mlproctor_gateway.dashboard import assets


class Links:
    is_site = False
    home = "/"
    csv, json = "/leaderboard.csv", "/leaderboard.json"
    key = "/v1/audit/key"

    def asset(self, name: str) -> str:
        return assets.url(name)

    def experiment(self, name: str) -> str:
        return f"/experiments/{quote(name, safe='')}"

    def receipts(self, experiment: str, tier: str | None = None) -> str:
        return f"{self.experiment(experiment)}/receipts" + (f"?{urlencode({'tier': tier})}" if tier else "")

    def bundle(self, experiment: str) -> str:
        return f"{self.experiment(experiment)}/bundle"

    def receipt(self, run: str) -> str:
        return f"/receipts/{run}"

    def receipt_file(self, run: str) -> str:
        return f"{self.receipt(run)}/download"


class SiteLinks(Links):
    """Files of one folder. Experiments are numbered, since their ids may differ only in case."""

    is_site = True
    home = "index.html"
    csv, json = "leaderboard.csv", "leaderboard.json"
    key = "key.txt"

    def __init__(self, experiments: list[str]) -> None:
        self._numbers = {name: number for number, name in enumerate(experiments, 1)}

    def asset(self, name: str) -> str:
        return name

    def experiment(self, name: str) -> str:
        return f"experiment-{self._numbers[name]}.html"

    def receipts(self, experiment: str, tier: str | None = None) -> str:
        return self.experiment(experiment) + (f"#{tier}" if tier else "")

    def bundle(self, experiment: str) -> str:
        return f"bundle-{self._numbers[experiment]}.json"

    def receipt(self, run: str) -> str:
        return f"{run}.html"

    def receipt_file(self, run: str) -> str:
        return f"{run}.json"
