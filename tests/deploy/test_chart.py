"""The chart, as a real API server stored it."""

import base64
import json
import re
from unittest.mock import ANY

import pytest
import yaml
from pydantic.alias_generators import to_snake

from mlproctor._version import __version__
from mlproctor_broker.platforms.kaggle.settings import KaggleSettings
from mlproctor_cli.services.cluster import settings as read
from mlproctor_grader.settings import Settings as GraderSettings
from mlproctor_workers.pods.settings import DispatcherSettings
from mlproctor_workers.settings import NodeSettings
from tests.deploy.credentials import ALLOWED, SECRETS, STORAGE
from tests.deploy.kubernetes import CHART, IMAGES, Kubernetes, Release
from tests.deploy.namespace import Namespace, tool
from tests.support.repository import ROOT
from tests.support.waiting import until

COMPONENT = "app.kubernetes.io/component"
STORES = {"postgres", "s3"}
CALLS = {
    "gateway": {*STORES, "redis", "broker"},
    "controller": {*STORES, "redis"},
    "broker": {*STORES, "redis", "grader"},
    "migrate": STORES,
    "starters": {"gateway", "grader"},
    "easy": {"gateway"},
}
READERS = {
    "gateway": [read.GatewaySettings, read.QueueSettings, read.Draining],
    "controller": [read.Settings, read.QueueSettings],
    "broker": [read.BrokerSettings, read.QueueSettings, read.Draining],
    "grader": [GraderSettings, read.GraderSecrets],
    "worker": [DispatcherSettings, read.LinkSettings],
    "migrate": [read.MigrationSettings],
}
NAMED = {"boosting": "team/boosting:3", "torch-2.6": "team/torch:2.6"}
OPERATED = {
    "runtime": {
        "image": "team/cpu:1",
        "gpuImage": "team/gpu:1",
        "pullSecret": "runtimes",
        "named": NAMED,
        "agentImages": ["team/agent:3"],
    },
    "nodeSelector": {"role": "service"},
    "grader": {
        "nodeSelector": {"role": "labels"},
        "sandbox": {"enabled": True, "judges": 3, "runtimes": ["boosting"]},
    },
    "imagePullSecrets": ["login"],
    "secrets": {"existingSecret": "ours"},
    "policy": {
        "poolLiveRuns": 2000000,
        "teamRunningJobs": 3,
        "listedFiles": 5000000,
        "tierRuntimes": {"hard": "boosting"},
        "platformPatienceSeconds": 7200,
    },
    "database": {"external": {"existingSecret": "pg", "peers": [{"ipBlock": {"cidr": "192.0.2.0/24"}}]}},
    "queue": {"external": {"existingSecret": "cache", "port": 6380}},
    "blobs": {
        "external": {
            "url": "s3://exams/a",
            "existingSecret": "aws",
            "serviceAccountAnnotations": {"role": "a"},
        }
    },
    "ingress": {"enabled": True, "host": "proctor.example", "tlsSecret": "tls", "className": "edge"},
    "workers": {
        "easy": {"replicas": 0},
        "hard": {
            "replicas": 3,
            "slots": 2,
            "gpus": 2,
            "drainSeconds": 3600,
            "runtimeClassName": "gvisor",
            "cacheClaim": "cache",
            "largestPod": {"memoryMib": 2000000},
            "nodeSelector": {"role": "jobs"},
            "gpuPod": {"nodeSelector": {"card": "big"}, "runtimeClassName": "nvidia"},
            "dataCacheMib": 2000000,
        },
        "spare": {"pools": ["easy", "medium"], "drainSeconds": 0, "runtimes": []},
    },
}


@pytest.fixture(scope="module")
def inside(tmp_path_factory):
    with Namespace(tmp_path_factory.mktemp("kubernetes")) as namespace:
        yield namespace


@pytest.fixture(scope="module")
def kubernetes(inside):
    return Kubernetes(inside)


@pytest.fixture(scope="module")
def plain(kubernetes):
    return Release(kubernetes).install()


@pytest.fixture(scope="module")
def operated(kubernetes):
    return Release(kubernetes).install(**OPERATED)


def containers(pod):
    return {each["name"]: each for each in pod["spec"].get("initContainers", []) + pod["spec"]["containers"]}


def settings(pod):
    return {each["name"]: each.get("value") for each in pod["spec"]["containers"][0]["env"]}


def variables(*classes):
    return {f"PROCTOR_{key.upper()}": field for each in classes for key, field in each.model_fields.items()}


def held(pod):
    """The (secret, key) pairs that any of a pod's containers is given, but for the log's previous secret."""
    assert not any("envFrom" in each for each in containers(pod).values())
    assert not any({"secret", "projected"} & set(each) for each in pod["spec"]["volumes"])
    assert pod["spec"]["automountServiceAccountToken"] is ("PROCTOR_POD_TEMPLATE" in settings(pod))
    sources = [each.get("valueFrom") for container in containers(pod).values() for each in container["env"]]
    pairs = {(each["secretKeyRef"]["name"], each["secretKeyRef"]["key"]) for each in sources if each}
    return {(secret, key) for secret, key in pairs if key != "previous-log-secret"}


def job_pod(creator, variable="PROCTOR_POD_TEMPLATE"):
    return json.loads(settings(creator)[variable])


def generated(release):
    data = release.all("secrets")["mlproctor-secrets"]["data"]
    return {key: base64.b64decode(value).decode() for key, value in data.items()}


def rules(release, pod, direction):
    policies = [each["spec"] for each in release.all("networkpolicies").values()]
    (policy,) = (each for each in policies if selects(each["podSelector"], pod))
    assert policy["policyTypes"] == ["Ingress", "Egress"]
    return policy.get(direction, [])


def selects(selector, pod):
    return selector["matchLabels"].items() <= pod["metadata"]["labels"].items()


def opened(rules, side, pod):
    """The ports of the rules that name this pod, or everyone."""
    return {
        port["port"]
        for rule in rules
        if not rule.get(side) or any(selects(p["podSelector"], pod) for p in rule[side] if "podSelector" in p)
        for port in rule["ports"]
    }


def test_the_chart_has_the_version_of_the_package():
    chart = yaml.safe_load((CHART / "Chart.yaml").read_text())
    assert chart["version"] == chart["appVersion"] == __version__


def test_each_component_holds_only_its_own_credentials(plain):
    pods = plain.pods()
    found = {pod["metadata"]["labels"][COMPONENT]: held(pod) for pod in pods.values()}
    assert found == {name: {("mlproctor-secrets", key) for key in keys} for name, keys in ALLOWED.items()}
    assert not [key for key, value in generated(plain).items() if value in json.dumps(pods)]


def test_the_previous_log_secret_is_optional_and_the_gateways_alone(plain):
    pods = plain.pods()
    assert [name for name, pod in pods.items() if "previous-log-secret" in json.dumps(pod)] == ["gateway"]
    source = {"name": "mlproctor-secrets", "key": "previous-log-secret", "optional": True}
    variable = {"name": "PROCTOR_PREVIOUS_LOG_SECRET", "valueFrom": {"secretKeyRef": source}}
    assert variable in pods["gateway"]["spec"]["containers"][0]["env"]


def test_a_password_is_defined_before_the_url_that_uses_it(plain):
    used = set()
    for pod in plain.pods().values():
        names = list(settings(pod))
        for name, value in settings(pod).items():
            for wanted in re.findall(r"\$\((\w+)\)", value or ""):
                assert names.index(wanted) < names.index(name)
                used.add(wanted)
    assert used == {"DATABASE_PASSWORD", "QUEUE_PASSWORD"}


@pytest.mark.parametrize("name", ["plain", "operated"])
def test_each_command_is_given_the_settings_that_it_needs_and_none_that_it_ignores(name, request):
    pods = {
        pod["metadata"]["labels"][COMPONENT]: pod for pod in request.getfixturevalue(name).pods().values()
    }
    for component, classes in READERS.items():
        known = variables(*classes, read.Monitoring)
        given = {key for key in settings(pods[component]) if key.startswith("PROCTOR_")}
        assert {key for key, field in known.items() if field.is_required()} <= given <= set(known)


def test_every_setting_of_the_rules_can_be_given_in_the_chart_and_in_compose_and_none_is_ignored(operated):
    policy = json.loads((CHART / "values.schema.json").read_text())["properties"]["policy"]["properties"]
    in_policy = {"PROCTOR_" + to_snake(key).upper() for key in policy}
    services = yaml.safe_load((ROOT / "deploy/compose/compose.yaml").read_text())["services"]
    wanted = set(variables(read.Settings))
    wanted -= {"PROCTOR_S3_ENDPOINT", "PROCTOR_PLATFORMS", "PROCTOR_LOG_ORIGIN"}  # given in other ways
    assert in_policy <= wanted <= {*in_policy, *settings(operated.pods()["gateway"])}
    assert wanted <= set(services["gateway"]["environment"])
    in_compose = {"worker": [NodeSettings, read.LinkSettings], "broker": [*READERS["broker"], KaggleSettings]}
    for component, classes in (READERS | in_compose).items():
        given = {key for key in services[component]["environment"] if key.startswith("PROCTOR_")}
        assert given <= set(variables(*classes, read.Monitoring)), component


def test_the_kaggle_account_and_the_way_to_it_are_the_brokers_alone(kubernetes, plain):
    given = {"accelerator": "none", "zipAboveBytes": 200000000}
    release = Release(kubernetes).install(kaggle={"existingSecret": "account", "settings": given})
    before = plain.pods()
    for name, pod in release.pods().items():
        keys = {key for secret, key in held(pod) if secret == "account"}
        assert keys == ({"token", "username", "key"} if name == "broker" else set())
        told = settings(pod).get("PROCTOR_PLATFORMS") == '["grader","kaggle"]'
        assert told == (name in ("gateway", "controller", "broker"))
        added = [
            rule for rule in rules(release, pod, "egress") if rule not in rules(plain, before[name], "egress")
        ]
        assert [rule["ports"][0]["port"] for rule in added] == [443] * (name == "broker")
    ours = {key: value for key, value in settings(release.pods()["broker"]).items() if "KAGGLE" in key}
    assert ours.keys() <= variables(KaggleSettings).keys()
    assert (ours["PROCTOR_KAGGLE_ACCELERATOR"], ours["PROCTOR_KAGGLE_ZIP_ABOVE_BYTES"]) == (
        "none",
        "200000000",
    )


def test_the_models_keys_and_the_way_to_their_vendors_are_the_brokers_alone(kubernetes, plain):
    release = Release(kubernetes).install(models={"existingSecret": "vendors", "keys": ["A_KEY", "B_KEY"]})
    before, pods = plain.pods(), release.pods()
    for name, pod in pods.items():
        keys = {key for secret, key in held(pod) if secret == "vendors"}
        assert keys == ({"A_KEY", "B_KEY"} if name == "broker" else set())
        added = [
            rule for rule in rules(release, pod, "egress") if rule not in rules(plain, before[name], "egress")
        ]
        assert [rule["ports"][0]["port"] for rule in added] == [443] * (name == "broker")
    broker = containers(pods["broker"])["broker"]
    assert broker["args"] == ["broker", "--host", "0.0.0.0", "--port", "8752"]
    assert {"name": "main", "containerPort": 8752, "protocol": "TCP"} in broker["ports"]
    assert settings(pods["gateway"])["PROCTOR_MODEL_PROXY_URL"] == "http://mlproctor-broker:8752"


def test_in_an_ipv6_cluster_no_component_listens_on_ipv4(kubernetes):
    pods = Release(kubernetes).install(ipv6=True).pods()
    assert "0.0.0.0" not in json.dumps(pods)
    assert containers(pods["gateway"])["gateway"]["args"][1:3] == ["--host", "::"]
    assert settings(pods["easy"])["PROCTOR_MONITOR_HOST"] == "::"


def test_external_stores_replace_the_built_in_ones_and_keep_the_matrix(operated):
    elsewhere = {
        "database-password": {("pg", "url")},
        "queue-password": {("cache", "url")},
        "s3-password": {("aws", "AWS_ACCESS_KEY_ID"), ("aws", "AWS_SECRET_ACCESS_KEY")},
    }
    pods = operated.pods()
    assert set(pods) == {"gateway", "controller", "broker", "grader", "migrate", "starters", "hard", "spare"}
    accounts = operated.all("serviceaccounts")
    for pod in pods.values():
        allowed = ALLOWED[pod["metadata"]["labels"][COMPONENT]]
        assert held(pod) == {pair for key in allowed for pair in elsewhere.get(key, {("ours", key)})}
        account = accounts[pod["spec"]["serviceAccountName"]]
        assert ("role" in account["metadata"]["annotations"]) == ("s3-password" in allowed)
    assert "mlproctor-secrets" not in operated.all("secrets")


def test_an_upgrade_migrates_first_and_secrets_outlive_it_and_a_reinstall(kubernetes, plain):
    release = Release(kubernetes).install()
    first = generated(release)
    assert set(first) == SECRETS
    assert len({*first.values(), *generated(plain).values()}) == 2 * len(SECRETS)
    assert all(re.fullmatch(r"[A-Za-z0-9]{32,}", value) for value in first.values())

    with release.upgrading(image="team/mlproctor:2") as hook:
        pod = hook["spec"]["template"]
        assert containers(pod)["migrate"]["image"] == "team/mlproctor:2"
        assert {key for _, key in held(pod)} == ALLOWED["migrate"]
        tried = {each["name"]: each["image"] for each in pod["spec"]["initContainers"]}
        stores = {name: containers(release.pods()[name])[name] for name in (*STORES, "redis")}
        assert tried == {f"try-{name}": each["image"] for name, each in stores.items()}
        assert opened(rules(release, release.pods()["postgres"], "ingress"), "from", pod) == {5432}
        assert containers(release.pods()["gateway"])["gateway"]["image"] == "team/mlproctor:1"
    assert containers(release.pods()["gateway"])["gateway"]["image"] == "team/mlproctor:2"
    assert generated(release) == first

    kubernetes.inside.run(*release.helm("upgrade", {"migration": {"hook": False}}))
    assert containers(release.pods()["migrate"])["migrate"]["image"] == "team/mlproctor:1"

    release.uninstall()
    assert generated(release.install()) == first


@pytest.mark.parametrize("name", ["plain", "operated"])
def test_every_pod_is_valid_and_meets_the_restricted_standard(name, request):
    release = request.getfixturevalue(name)

    def admit(pod):
        body = {"metadata": {"name": "trial"}, "spec": pod["spec"]}
        return release.request("POST", "pods", "?dryRun=All", json=body)

    pods = release.pods().values()
    labels = {"pod-security.kubernetes.io/enforce": "restricted"}
    space = {"metadata": {"name": release.space, "labels": labels}}
    release.kubernetes.request("PUT", f"api/v1/namespaces/{release.space}", json=space).raise_for_status()
    for pod in pods:
        assert admit(pod).status_code == 201, admit(pod).text
        assert all(each["securityContext"]["readOnlyRootFilesystem"] for each in containers(pod).values())


def test_policies_open_only_the_calls_that_components_make(plain):
    pods = plain.pods()
    outward = {name: rules(plain, pod, "egress") for name, pod in pods.items()}
    inward = {name: rules(plain, pod, "ingress") for name, pod in pods.items()}
    services = plain.all("services")
    found = {}
    for caller in pods:
        for target in pods:
            if ports := opened(outward[caller], "to", pods[target]) & opened(
                inward[target], "from", pods[caller]
            ):
                service = services[f"mlproctor-{target}"]["spec"]
                lease = {8753} if (caller, target) == ("easy", "gateway") else set()
                assert ports == {service["ports"][0]["port"], *lease}
                assert service["selector"].items() <= pods[target]["metadata"]["labels"].items()
                found.setdefault(caller, set()).add(target)
    assert found == CALLS
    assert outward["grader"] == []


@pytest.mark.parametrize("enabled", [True, False])
def test_jobs_reach_only_the_lease_port_and_judges_nothing_even_with_policies_off(kubernetes, enabled):
    release = Release(kubernetes).install(
        grader={"sandbox": {"enabled": True}}, networkPolicy={"enabled": enabled}
    )
    pods = release.pods()
    workstation, judge = job_pod(pods["easy"]), job_pod(pods["grader"])
    (outward,) = rules(release, workstation, "egress")
    assert (len(outward["to"]), opened([outward], "to", pods["gateway"])) == (1, {8753})
    assert rules(release, judge, "egress") == []
    for pod, creator in ((workstation, "easy"), (judge, "grader")):
        inward = rules(release, pod, "ingress")
        callers = {name: opened(inward, "from", each) for name, each in (pods | {"job": workstation}).items()}
        assert {name: ports for name, ports in callers.items() if ports} == {creator: {8754}}
        if enabled:
            assert 8754 in opened(rules(release, pods[creator], "egress"), "to", pod)
    if enabled:
        assert 8753 in opened(rules(release, pods["gateway"], "ingress"), "from", workstation)
    release.uninstall()
    assert set(release.all("networkpolicies")) == {"mlproctor-workstation", "mlproctor-judge"}


def test_a_dispatcher_reaches_only_the_gateway_its_pods_dns_and_the_api_server(operated):
    pods = operated.pods()
    ports = {port["port"] for rule in rules(operated, pods["hard"], "egress") for port in rule["ports"]}
    assert ports == {8750, 8753, 8754, 53, 443, 6443, 8443}
    database = {"to": [{"ipBlock": {"cidr": "192.0.2.0/24"}}], "ports": [{"port": 5432, "protocol": "TCP"}]}
    assert database in rules(operated, pods["controller"], "egress")


def test_a_worker_group_is_one_small_pod_that_describes_its_workstations(operated):
    pods = operated.pods()
    hard, spare = pods["hard"], pods["spare"]
    deployment = operated.all("deployments")["mlproctor-worker-hard"]["spec"]
    assert (deployment["replicas"], deployment["strategy"]["rollingUpdate"]["maxUnavailable"]) == (1, 0)
    assert containers(hard)["worker"]["resources"] == {"requests": {"cpu": "100m", "memory": "256Mi"}}
    names = ("POOLS", "SLOTS", "POD_GPUS", "DRAIN_SECONDS", "DATA_CACHE_MIB", "POD_MEMORY_MIB")
    found = [[settings(pod).get(f"PROCTOR_{name}") for name in names] for pod in (hard, spare)]
    assert found[0] == ["hard", "6", "6", "3600", "2000000", "2000000"]
    assert found[1] == ["easy,medium", "1", None, "0", "51200", None]
    both = {
        "serviceAccountName": "mlproctor-plain",
        "imagePullSecrets": [{"name": "login"}, {"name": "runtimes"}],
    }
    assert job_pod(hard)["spec"] == both | {"nodeSelector": {"role": "jobs"}, "runtimeClassName": "gvisor"}
    assert job_pod(hard, "PROCTOR_GPU_POD_TEMPLATE")["spec"] == both | {
        "nodeSelector": {"card": "big"},
        "runtimeClassName": "nvidia",
        "tolerations": [{"key": "nvidia.com/gpu", "operator": "Exists", "effect": "NoSchedule"}],
    }
    assert job_pod(pods["grader"])["spec"] == both | {"nodeSelector": {"role": "labels"}}
    assert hard["spec"]["nodeSelector"] == {"role": "service"}


def test_workers_and_the_grader_read_their_named_runtimes(operated, monkeypatch):
    def read_by(kind, pod):
        with monkeypatch.context() as patch:
            for name, value in settings(pod).items():
                patch.setenv(name, value or "from a secret")
            return kind()

    pods = operated.pods()
    assert read_by(DispatcherSettings, pods["hard"]).runtime_images == NAMED
    assert read_by(DispatcherSettings, pods["spare"]).runtime_images == {}
    assert read_by(DispatcherSettings, pods["spare"]).agent_images == ["team/agent:3"]
    grader = read_by(GraderSettings, pods["grader"])
    assert (grader.grader_sandbox, grader.grader_judges) == ("kubernetes", 3)
    assert (grader.grader_image, grader.grader_images) == ("team/cpu:1", {"boosting": "team/boosting:3"})


def test_the_accounts_that_create_pods_may_create_and_touch_only_their_own_kind(kubernetes):
    release = Release(kubernetes).install(
        grader={"sandbox": {"enabled": True}}, workerDefaults={"cacheClaim": "cache"}
    )
    pods = release.pods()
    confined = {"runAsNonRoot": True, "allowPrivilegeEscalation": False}
    main = {"name": "main", "image": "team/cpu:1", "securityContext": confined}

    def ask(account, method, rest="", kind="pods", **options):
        headers = {"Impersonate-User": f"system:serviceaccount:{release.space}:mlproctor-{account}"}
        headers |= {"Content-Type": "application/merge-patch+json"} if method == "PATCH" else {}
        return release.request(method, kind, rest, headers=headers, **options)

    def pod(like, name="trial", **changes):
        template = job_pod(pods[like])
        spec = template["spec"] | {"containers": [main], "automountServiceAccountToken": False} | changes
        return {"metadata": template["metadata"] | {"name": name}, "spec": spec}

    def refusal(account, body):
        answer = ask(account, "POST", "?dryRun=All", json=body)
        return "" if answer.is_success else answer.json()["message"]

    def mounting(**source):
        return {"volumes": [{"name": "volume", **source}]}

    until(lambda: "labels" in refusal("worker", pod("grader")) and "labels" in refusal("grader", pod("easy")))
    cache = mounting(persistentVolumeClaim={"claimName": "cache"})
    assert (
        refusal("worker", pod("easy", **cache))
        == refusal("grader", pod("grader", **mounting(emptyDir={})))
        == ""
    )
    assert "no volume" in refusal("grader", pod("grader", **cache))
    secret = {"name": "mlproctor-secrets", "key": "log-secret"}
    reading = main | {"name": "other", "env": [{"name": "A", "valueFrom": {"secretKeyRef": secret}}]}
    for named, changes in [
        ("no volume", mounting(persistentVolumeClaim={"claimName": "data-mlproctor-grader-0"})),
        ("no volume", mounting(secret={"secretName": "mlproctor-secrets"})),
        ("no volume", mounting(projected={"sources": [{"serviceAccountToken": {"path": "token"}}]})),
        ("no secret", {"containers": [reading]}),
        ("no secret", {"initContainers": [reading]}),
        ("no secret", {"containers": [main | {"envFrom": [{"secretRef": {"name": "mlproctor-secrets"}}]}]}),
        ("service account", {"serviceAccountName": "mlproctor-storage"}),
        ("service account", {"automountServiceAccountToken": True}),
        ("its node", {"hostNetwork": True}),
        ("no privileges", {"containers": [main | {"securityContext": {"privileged": True}}]}),
        ("no privileges", {"containers": [main | {"securityContext": confined | {"runAsNonRoot": False}}]}),
    ]:
        assert named in refusal("worker", pod("easy", **changes)), changes

    ask("worker", "POST", json=pod("easy", "workstation")).raise_for_status()
    ask("grader", "POST", json=pod("grader", "judge")).raise_for_status()
    for method, rest in [
        ("PATCH", "/workstation"),
        ("PATCH", "/workstation/ephemeralcontainers"),
        ("GET", "/judge/log"),
    ]:
        assert ask("worker", method, rest, json={} if method == "PATCH" else None).status_code == 403
    assert "labels" in ask("worker", "DELETE", "/judge").json()["message"]
    assert ask("worker", "GET", kind="secrets").status_code == ask("plain", "GET").status_code == 403
    assert ask("worker", "DELETE", "/workstation").is_success


def test_every_component_takes_annotations_labels_affinity_a_priority_and_variables(kubernetes):
    def shaped(word):
        term = {"matchExpressions": [{"key": word, "operator": "Exists"}]}
        return {
            "podAnnotations": {word: "noted"},
            "podLabels": {word: "marked"},
            "affinity": {
                "nodeAffinity": {
                    "requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [term]}
                }
            },
            "priorityClassName": word,
            "extraEnv": [{"name": word, "value": "1"}],
        }

    sections = {name: name for name in ("gateway", "controller", "broker", "grader", "starters", "backup")}
    sections |= {"migrate": "migration", "easy": "dispatcher"}
    stores = {"postgres": "database", "redis": "queue", "s3": "blobs"}
    values = {section: shaped(name) for name, section in sections.items()}
    values |= {section: {"builtIn": shaped(name)} for name, section in stores.items()}
    values["backup"]["claim"] = "backups"
    release = Release(kubernetes).install(**values, **shaped("general"), workerDefaults=shaped("jobs"))
    backup = release.all("cronjobs")["mlproctor-backup"]["spec"]["jobTemplate"]["spec"]["template"]
    pods = release.pods() | {"backup": backup}
    assert set(pods) == {*sections, *stores}
    for name, pod in pods.items():
        assert {name, "general"} <= pod["metadata"]["annotations"].keys() & pod["metadata"]["labels"].keys()
        assert pod["spec"]["priorityClassName"] == name
        assert pod["spec"]["affinity"]["nodeAffinity"] == shaped(name)["affinity"]["nodeAffinity"]
        assert (name in settings(pod), "general" in settings(pod)) == (True, name not in stores)
    workstation = job_pod(pods["easy"])
    assert workstation["metadata"] == {"annotations": {"jobs": "noted"}, "labels": ANY}
    assert workstation["metadata"]["labels"]["jobs"] == "marked"
    assert workstation["spec"]["affinity"] == shaped("jobs")["affinity"]

    assert {key for _, key in held(backup)} == STORAGE
    (beside,) = backup["spec"]["affinity"]["podAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"]
    assert selects(beside["labelSelector"], pods["grader"])


@pytest.mark.parametrize("name", ["gateway", "broker"])
def test_what_carries_a_models_stream_has_minutes_to_drain_and_a_budget(plain, name):
    pod = plain.pods()[name]
    assert (
        300 <= int(settings(pod)["PROCTOR_DRAIN_SECONDS"]) < pod["spec"]["terminationGracePeriodSeconds"] - 5
    )
    assert selects(plain.all("poddisruptionbudgets")[f"mlproctor-{name}"]["spec"]["selector"], pod)


def test_the_ingress_shows_the_gateway_and_one_route_of_the_grader(operated):
    (ingress,) = (each["spec"] for each in operated.all("ingresses").values())
    assert ingress["tls"] == [{"hosts": ["proctor.example"], "secretName": "tls"}]
    routes = {
        each["path"]: each["backend"]["service"]["name"] for each in ingress["rules"][0]["http"]["paths"]
    }
    assert routes == {"/": "mlproctor-gateway", "/v1/answers": "mlproctor-grader"}
    gateway = settings(operated.pods()["gateway"])
    assert gateway["PROCTOR_GRADER_URL"] == "https://proctor.example"
    assert (gateway["PROCTOR_POOL_LIVE_RUNS"], gateway["PROCTOR_ALLOW_SMALL_NODES"]) == ("2000000", "false")
    assert gateway["PROCTOR_LISTED_FILES"] == "5000000"
    assert gateway["PROCTOR_TIER_RUNTIMES"] == '{"hard":"boosting"}'


@pytest.mark.parametrize("name", ["gateway", "controller", "broker", "grader", "easy"])
def test_probes_and_scrapes_go_to_the_monitor_port(plain, name):
    pod = plain.pods()[name]
    (container,) = pod["spec"]["containers"]
    ports = {each["name"]: str(each["containerPort"]) for each in container["ports"]}
    for probe, path in {"livenessProbe": "/livez", "readinessProbe": "/readyz"}.items():
        asked = container[probe]["httpGet"]
        assert (asked["path"], ports[asked["port"]]) == (path, settings(pod)["PROCTOR_MONITOR_PORT"])
    assert pod["metadata"]["annotations"]["prometheus.io/port"] == ports["monitor"]


@pytest.mark.parametrize(
    ("setting", "named"),
    [
        ("image=", "schema.*image"),
        ("runtime.image=", "schema.*runtime.image"),
        ("gatway.replicas=2", "schema.*gatway"),
        ("gateway.replicas=0", "schema.*gateway.replicas"),
        ("grader.replicas=2", "schema.*replicas"),
        ("grader.volume.size=20", "schema.*volume.size"),
        ("workers.easy.slots=0", "schema.*easy.slots"),
        ("workers.easy.pools={huge}", "schema.*pools"),
        ("workers.easy.workerResources.limits.memory=16GB", "schema.*memory"),
        (r"workers.easy.workerResources.limits.nvidia\.com/gpu=1", "schema.*nvidia"),
        ("ingress.enabled=true,ingress.host=proctor.example", "schema.*tlsSecret"),
        ("database.external.password=secret", "schema.*password"),
        ("blobs.external.url=bucket", "schema.*url"),
        ("blobs.external.endpoint=https://s3.example", "schema.*url"),
        ("runtime.named.python-cpu=team/cpu:2", "schema.*python-cpu"),
        ("runtime.named.boosting=", "schema.*boosting"),
        ("grader.sandbox.judges=0", "schema.*judges"),
        (
            "grader.sandbox.enabled=true,grader.sandbox.runtimes={torch}",
            "grader.sandbox.runtimes has torch, which is not in runtime.named",
        ),
        ("workers.easy.runtimes={torch}", "workers.easy.runtimes has torch"),
        ("workers.big.slots=1", "not named after a pool"),
        ("workers.hard.replicas=1", "set runtime.gpuImage"),
        ("workers.hard.engineImage=team/engine:1", "workers.hard.engineImage: no pod has a Docker engine"),
        ("workers.easy.resources.requests.cpu=4", "workers.easy.resources: .*largestPod"),
        ("workerDefaults.checkoutCacheMib=9", "workerDefaults.checkoutCacheMib: "),
        ("grader.sandbox.dockerRuntime=runsc", "grader.sandbox.dockerRuntime: .*runtimeClassName"),
        ("runtime.archiveClaim=runtimes", "runtime.archiveClaim: .*import them on each node"),
        ("networkPolicy.registry.port=5000", "networkPolicy.registry: "),
        ("backup=null", "reset-then-reuse-values"),
        ("backup.restore=true", "needs backup.claim"),
        ("backup.schedule=daily", "schema.*schedule"),
        ("backup.claim=shared,workerDefaults.cacheClaim=shared", "a claim of their own"),
        (r"workers.easy.podLabels.app\.kubernetes\.io/component=gateway", "schema.*component"),
    ],
)
def test_bad_values_are_refused_by_name(inside, setting, named):
    images = f"image={IMAGES['image']},runtime.image={IMAGES['runtime']['image']}"
    ended = inside.attempt(tool("helm"), "template", CHART, "--set", images, "--set", setting)
    assert ended.returncode == 1
    assert re.search(named, ended.stderr, re.DOTALL), ended.stderr
