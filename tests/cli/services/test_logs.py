import subprocess
import sys

from mlproctor_cli.services.logs import redactor


def test_secrets_are_hidden_by_shape_and_by_value(monkeypatch):
    monkeypatch.setenv("PROCTOR_GRANT_KEY", "correct horse")
    text = "redis://:hunter2@host:1/0 Bearer abcdefghijklmnop0123 mlp_abcdefghijklmnopqrstuvwxyz correct horse run_12ab"
    assert redactor()(text) == "redis://:[hidden]@host:1/0 Bearer [hidden] [hidden] [hidden] run_12ab"


def test_the_services_log_spells_out_control_characters():
    program = (
        "import structlog; from mlproctor_cli.services import logs;"
        "logs.configure(None, as_json=False, level=20);"
        "structlog.get_logger().error('unreadable', name='a\\x1b[2J', exc_info=ValueError('b\\x1b[2J'))"
    )
    logged = subprocess.run(
        [sys.executable, "-c", program], capture_output=True, text=True, check=True
    ).stderr
    assert ("\x1b" in logged, "name=a\\x1b[2J" in logged, "b\\x1b[2J" in logged) == (False, True, True)
