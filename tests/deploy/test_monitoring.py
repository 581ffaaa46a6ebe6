"""The chart's alerts and dashboard, against the metrics that the service has and Prometheus's own evaluation."""

import json
import re
import subprocess

import pytest
import yaml
from prometheus_client import REGISTRY

import mlproctor_gateway.http.metrics  # noqa: F401  (registers the requests' histogram)
from mlproctor_controller.maintenance.metrics import StateCollector
from tests.deploy.kubernetes import CHART
from tests.deploy.namespace import tool
from tests.support.rules import Rules

# The kubelet's, and those of kube-state-metrics.
OTHERS = {
    "kubelet_volume_stats_available_bytes",
    "kubelet_volume_stats_capacity_bytes",
    "kube_cronjob_status_last_schedule_time",
    "kube_cronjob_status_last_successful_time",
}
VOLUME, BACKUP = 'persistentvolumeclaim="data-mlproctor-s3-0"', 'cronjob="mlproctor-backup"'
# For each alert: its series, each with its values by the minute when all is well, and when it should fire.
CASES = {
    "NotReady": [("proctor_ready", "", "1+0", "0+0")],
    "NoController": [("proctor_database_up", "", "1+0", "_")],
    "DatabaseDown": [("proctor_database_up", "", "1+0", "0+0")],
    "RequestsFailing": [
        ("proctor_request_seconds_count", 'status="200"', "0+100", "0+100"),
        ("proctor_request_seconds_count", 'status="503"', "0+1", "0+10"),
    ],
    "PoolUnserved": [
        ("proctor_workers", 'pool="hard"', "0+0", "0+0"),
        ("proctor_runs", 'pool="hard",state="active"', "_", "1+0"),
    ],
    "JobsWaiting": [("proctor_longest_wait_seconds", 'queue="pool.easy"', "5+0", "0+60")],
    "RunsLosingTime": [("proctor_recent_lost_seconds", 'cause="outage"', "60+0", "1000+0")],
    "EvaluationsBlocked": [("proctor_evaluations", 'platform="grader",state="blocked"', "_", "1+0")],
    "ModelFailing": [("proctor_model_failing_runs", 'model="big"', "0+0", "2+0")],
    # Two controllers, whose reports must not be added.
    "ModelSpendHigh": [("proctor_model_cost_dollars_total", f'pod="{pod}"', "0+1", "0+2") for pod in "ab"],
    "StorageHigh": [("proctor_stored_bytes", f'pod="{pod}"', "1e11+0", "2e11+0") for pod in "ab"],
    "VolumeFilling": [
        ("kubelet_volume_stats_available_bytes", VOLUME, "50+0", "10+0"),
        ("kubelet_volume_stats_capacity_bytes", VOLUME, "100+0", "100+0"),
    ],
    "BackupFailing": [
        ("kube_cronjob_status_last_schedule_time", BACKUP, "100+0", "100+0"),
        ("kube_cronjob_status_last_successful_time", BACKUP, "130+0", "50+0"),
    ],
}


@pytest.fixture(scope="module")
def rendered():
    values = [f"metrics.{name}.enabled=true" for name in ("serviceMonitor", "rules", "dashboard")]
    values += ["image=a:1", "runtime.image=b:1", "metrics.rules.labels.release=watching"]
    command = [tool("helm"), "template", "mlproctor", CHART, "--namespace=exams", "--set", ",".join(values)]
    found = filter(None, yaml.safe_load_all(subprocess.check_output(command)))
    return {(each["kind"], each["metadata"]["name"].removeprefix("mlproctor-")): each for each in found}


def alerts(rendered):
    return rendered["PrometheusRule", "metrics"]["spec"]["groups"][0]["rules"]


def queries(rendered):
    dashboard = json.loads(rendered["ConfigMap", "dashboard"]["data"]["mlproctor.json"])
    return [target["expr"] for panel in dashboard["panels"] for target in panel["targets"]]


def promtool(folder, *arguments):
    ended = subprocess.run([tool("promtool"), *arguments], cwd=folder, capture_output=True, text=True)
    assert ended.returncode == 0, ended.stdout + ended.stderr


def test_every_expression_names_metrics_that_exist(rendered, tmp_path):
    rules = Rules(tmp_path)
    endings = {"counter": ["_total"], "histogram": ["_count", "_bucket"]}
    families = [*StateCollector(rules.controller).collect(), *REGISTRY.collect()]
    rules.controller.database.close()
    known = {family.name + ending for family in families for ending in endings.get(family.type, [""])}
    # A component registers these two when it starts.
    known |= {"proctor_ready", "proctor_worker_gpu_held_seconds_total", *OTHERS}
    for expression in [*queries(rendered), *(each["expr"] for each in alerts(rendered))]:
        named = set(re.findall(r"\b(?:proctor|kube|kubelet)_\w+", expression))
        assert named
        assert named <= known


def test_the_dashboards_queries_are_valid(rendered, tmp_path):
    recorded = [{"record": f"panel_{at}", "expr": each} for at, each in enumerate(queries(rendered))]
    (tmp_path / "rules.yaml").write_text(yaml.dump({"groups": [{"name": "panels", "rules": recorded}]}))
    promtool(tmp_path, "check", "rules", "rules.yaml")


def test_each_alert_fires_on_its_fault_and_not_without_it(rendered, tmp_path):
    assert [each["alert"] for each in alerts(rendered)] == [f"Mlproctor{name}" for name in CASES]
    assert rendered["PrometheusRule", "metrics"]["metadata"]["labels"]["release"] == "watching"
    tests = []
    for name, series in CASES.items():
        minutes = 730 if name == "BackupFailing" else 70
        for fires in (False, True):
            given = [
                {"series": f'{metric}{{namespace="exams",{labels}}}', "values": f"{values[fires]}x{minutes}"}
                for metric, labels, *values in series
            ]
            firing = f'count(ALERTS{{alertname="Mlproctor{name}",alertstate="firing"}})'
            asked = {
                "expr": firing,
                "eval_time": f"{minutes}m",
                "exp_samples": [{"labels": "{}", "value": 1}] * fires,
            }
            tests.append({"interval": "1m", "input_series": given, "promql_expr_test": [asked]})
    (tmp_path / "rules.yaml").write_text(yaml.dump(rendered["PrometheusRule", "metrics"]["spec"]))
    (tmp_path / "tests.yaml").write_text(yaml.dump({"rule_files": ["rules.yaml"], "tests": tests}))
    promtool(tmp_path, "check", "rules", "rules.yaml")
    promtool(tmp_path, "test", "rules", "tests.yaml")


def test_the_service_monitor_finds_every_pod_that_has_metrics(rendered):
    monitor, service = rendered["ServiceMonitor", "metrics"]["spec"], rendered["Service", "metrics"]
    assert monitor["selector"]["matchLabels"].items() <= service["metadata"]["labels"].items()
    (port,) = service["spec"]["ports"]
    assert monitor["endpoints"][0]["port"] == port["name"]
    pods = {
        name: each["spec"]["template"]
        for (_, name), each in rendered.items()
        if "template" in each.get("spec", {})
    }
    found = {
        name
        for name, pod in pods.items()
        if service["spec"]["selector"].items() <= pod["metadata"]["labels"].items()
    }
    assert found == {"gateway", "controller", "broker", "grader", "worker-easy"}
    for name in found:
        assert port["targetPort"] in [each["name"] for each in pods[name]["spec"]["containers"][0]["ports"]]
