import pytest
from kombu.exceptions import OperationalError

from mlproctor_controller.queue.celery import Queues
from tests.support.services import Redis, certificate, free_port
from tests.support.waiting import until


@pytest.mark.system
@pytest.mark.parametrize(
    ("name", "trusted_by", "fault"),
    [
        ("IP:127.0.0.1", None, "self.signed"),
        ("DNS:other.invalid", "url", "mismatch"),
        ("DNS:other.invalid", "system", "mismatch"),
        ("IP:127.0.0.1", "url", None),
        ("IP:127.0.0.1", "system", None),
    ],
)
def test_the_password_goes_only_to_a_server_with_a_good_certificate(
    tmp_path, monkeypatch, name, trusted_by, fault
):
    (public, private), port = certificate(tmp_path, name), str(free_port())
    tls = [
        "--tls-port",
        port,
        "--tls-cert-file",
        public,
        "--tls-key-file",
        private,
        "--tls-auth-clients",
        "no",
    ]
    if trusted_by == "system":
        monkeypatch.setenv("SSL_CERT_FILE", str(public))
    with Redis(tmp_path, *tls) as redis:
        url = redis.url.replace("redis:", "rediss:").replace(f":{redis.port}/", f":{port}/")
        queues = Queues(url + f"?ssl_ca_certs={public}" * (trusted_by == "url"))
        if fault:
            with pytest.raises(OperationalError, match=fault):
                queues.backlog()
        else:
            queues.publish("eval_1")
            until(lambda: queues.backlog() == 1)
