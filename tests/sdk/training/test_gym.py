import gc
import json
import math
import runpy
import warnings

import gymnasium
import httpx
import pytest
from gymnasium.utils.env_checker import check_env

from mlproctor import BadArgument
from mlproctor.gym import ProctorEnv, tool_call
from tests.support.distinct_tasks import write_distinct
from tests.support.refusals import refused
from tests.support.repository import ROOT
from tests.support.service import Service
from tests.support.tasks import taken_on_trust
from tests.support.waiting import until

pytestmark = pytest.mark.system

EXAMPLE = ROOT / "examples/gym_loop.py"


def live(team):
    return [run["run"] for run in team.get("/v1/runs") if run["state"] == "active"]


def test_gymnasiums_own_checker_passes_and_leaves_no_run_live(team, suite):
    with ProctorEnv(suite=suite) as env, warnings.catch_warnings():
        warnings.simplefilter("error")
        check_env(env, skip_render_check=True)
    assert team.get("/v1/runs")
    assert live(team) == []


def test_a_whole_run_pays_p_squared_at_its_end(team, served, suite):
    with gymnasium.make("mlproctor.gym:Proctor-v0", suite=suite) as env:
        brief, info = env.reset(seed=1, options={"seed": 5})
        assert "Predict y" in brief
        assert (info["task"], info["seed"]) == (served[0], 5)
        shell = {
            "name": "shell",
            "arguments": json.dumps({"command": "sh guess.sh 10.5; echo é$PROCTOR_SEED"}),
        }
        for action, said in [
            ("I wonder", "not a tool call"),
            (tool_call("begin"), "no tool 'begin'"),
            ({"type": "function", "function": shell}, "é5"),
            ('So:\n<tool_call>{"name": "submit"}</tool_call>', "scored 10.5"),
        ]:
            text, *rest, _ = env.step(action)
            assert said in text
            assert rest == [0, False, False]
        _, *rest, info = env.step(tool_call("finish"))
        assert (rest, info["masked"]) == ([0.25, True, False], False)
        assert (info["result"].score, info["result"].purpose, info["result"].suite) == (25, "reward", suite)
        with pytest.raises(gymnasium.error.ResetNeeded):
            env.step(tool_call("status"))


def test_the_policys_own_failure_at_the_step_limit_is_a_true_zero(team, served):
    with ProctorEnv(served[0], max_steps=1) as env:
        env.reset()
        _, *rest, info = env.step("nothing")
    assert (rest, info["masked"], info["result"].status) == ([0, True, False], False, "agent_failure")


def drop_the_connection(response):
    if response.url.path == "/v1/ops":
        raise httpx.ReadError("reset by peer")


def test_an_infrastructure_fault_truncates_and_masks_and_is_not_zero(team, served):
    with ProctorEnv(served[0], retry_seconds=0) as env:
        env.reset()
        env._client._http.event_hooks["response"] = [drop_the_connection]
        _, reward, terminated, truncated, info = env.step(tool_call("shell", command="true"))
        assert math.isnan(reward)
        assert (terminated, truncated, info["masked"]) == (False, True, True)
        assert "no answer" in info["fault"]
        assert live(team) == []


def lose_the_job(response):
    if "argv" in (reply := json.loads(response.read()).get("result", {})):
        response._content = json.dumps({"result": reply | {"state": "lost"}}).encode()


def test_an_episode_goes_on_after_a_lost_job_and_its_result_decides_the_mask(service, team):
    task = service.operator.install(taken_on_trust(write_distinct(service.folder)))["id"]
    with ProctorEnv(task) as env:
        env.reset()
        env._client._http.event_hooks["response"] = [lose_the_job]
        text, *rest, _ = env.step(tool_call("shell", command="true"))
        assert (": lost" in text, rest) == (True, [0, False, False])
        service.operator.post(f"/v1/tasks/{task}/withdrawal", {"reason": "it leaked"})
        _, reward, _, truncated, info = env.step(tool_call("finish"))
    assert (math.isnan(reward), truncated, info["masked"]) == (True, True, True)
    assert "task_withdrawn" in info["result"].flags


@pytest.mark.thorough
def test_an_episode_outlasts_a_crash_of_the_service_and_is_masked(tmp_path):
    with Service(tmp_path, starter_tasks=False) as service:
        with ProctorEnv(service.new_task(), url=service.url, token=service.token) as env:
            run = service.operator.run(env.reset()[1]["run"])
            env.step(tool_call("start_job", command="echo up; sleep 200"))
            until(lambda: service.operator.get("/v1/workers")[0]["running_jobs"])
            service.kill()
            service.start()
            assert env.step(tool_call("shell", command="true"))[2:4] == (False, False)
            _, reward, _, truncated, info = env.step(tool_call("finish"))
        assert (math.isnan(reward), truncated, info["masked"]) == (True, True, True)
        assert service.finished(run).status == "infra_failure"


def test_an_environment_that_is_dropped_frees_its_run(team, served):
    env = ProctorEnv(served[0])
    run = env.reset()[1]["run"]
    assert live(team) == [run]
    del env
    gc.collect()
    assert team.result(run).stop_reason == "cancelled"


def test_held_out_tasks_and_wrong_arguments_are_refused(team, served, suite):
    with ProctorEnv(served[2]) as env:
        with refused("forbidden", "final task"):
            env.reset()
        with pytest.raises(BadArgument, match="not tasks"):
            env.reset(options={"tasks": served})
    with pytest.raises(BadArgument, match="name the tasks"):
        ProctorEnv()


def test_vectorised_episodes_end_and_begin_apart(team, served):
    envs = gymnasium.make_vec("Proctor-v0", num_envs=2, tasks=served[:1])
    first = envs.reset(seed=3)[1]["run"]
    texts, rewards, ended, _, _ = envs.step(
        [tool_call("finish"), tool_call("shell", command="sh guess.sh 0.5")]
    )
    assert texts in envs.observation_space
    assert (list(rewards), list(ended)) == ([0, 0], [True, False])
    _, rewards, ended, _, info = envs.step(["ignored", tool_call("finish")])
    assert (list(rewards), list(ended)) == ([0, 1], [False, True])
    assert live(team) == [info["run"][0]] != [first[0]]
    envs.close()
    until(lambda: not live(team))


@pytest.mark.thorough
def test_a_policy_that_chooses_among_scripts_improves_its_reward(team, served):
    train = runpy.run_path(EXAMPLE)["train"]
    means, policy = train(
        [f"sh guess.sh {error}" for error in (18.5, 0.5, 14.5)], served[0], rounds=2, seed=0
    )
    assert policy[1] > 0.9
    assert means[-1] > means[0] + 0.3


def test_the_example_prefers_the_script_that_fits_every_feature(team, monkeypatch, capsys):
    monkeypatch.setattr("sys.argv", [str(EXAMPLE), "1", "2"])
    runpy.run_path(EXAMPLE, run_name="__main__")
    assert capsys.readouterr().out.endswith("learned: all\n")
