"""Real PostgreSQL, Redis and S3 servers on loopback. Each can be stopped or killed, and started again as it was."""

import contextlib
import functools
import itertools
import os
import pwd
import secrets
import shutil
import signal
import socket
import ssl
import subprocess
import tempfile
from pathlib import Path

import boto3
import httpx
import psycopg
import redis

from tests.support.needs import missing, reaches_for
from tests.support.processes import children_of, is_alive
from tests.support.waiting import until

TOOLS = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "mlproctor-tools"
_NO_AUTHORITIES = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
_boto = functools.cache(boto3.Session)


def program(name, *folders):
    reaches_for(name)
    found = shutil.which(name) or shutil.which(name, path=os.pathsep.join(map(str, folders)))
    return Path(found or missing(f"{name}; run scripts/install-services"))


def postgres_programs():
    """Their folder. Debian keeps it off the PATH."""
    debian = sorted(Path("/usr/lib/postgresql").glob("*/bin"), reverse=True)
    return program("initdb", *debian, TOOLS / "postgresql/bin").resolve().parent


def plain_get(url, **options):
    """`httpx.get` reads every certificate authority first, which is most of the cost of a poll."""
    return httpx.get(url, trust_env=False, verify=_NO_AUTHORITIES, **options)


@functools.cache
def _ports():
    """A port looks free until its server starts, so each pytest worker goes round a share of its own."""
    worker = int(os.environ.get("PYTEST_XDIST_WORKER", "gw0").removeprefix("gw"))
    share = range(12000 + worker, 32000, int(os.environ.get("PYTEST_XDIST_WORKER_COUNT", "1")))
    return itertools.cycle(secrets.SystemRandom().sample(share, len(share)))


def free_port():
    """One below the range that the kernel gives to outgoing connections, so none takes it during a restart."""
    while True:
        with socket.socket() as probe, contextlib.suppress(OSError):
            probe.bind(("127.0.0.1", next(_ports())))
            return probe.getsockname()[1]


def certificate(folder, name="IP:127.0.0.1"):
    """Writes a self-signed `public.crt` and its `private.key` there, and gives both."""
    folder.mkdir(parents=True, exist_ok=True)
    public, private = folder / "public.crt", folder / "private.key"
    kind = ["-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:prime256v1", "-nodes"]
    names = ["-subj", "/CN=test", "-addext", f"subjectAltName={name}"]
    command = [program("openssl"), "req", *kind, *names, "-out", public, "-keyout", private]
    subprocess.run(command, capture_output=True, check=True)
    return public, private


class _Server:
    stop_signal = signal.SIGTERM

    def __init__(self, folder):
        self.folder = Path(folder)
        self.folder.mkdir(parents=True, exist_ok=True)
        self.log = self.folder / f"{type(self).__name__.lower()}.log"
        self.port = free_port()
        self.process = None

    def __enter__(self):
        try:
            self.start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        self.stop()

    def start(self):
        if self.process:
            return
        with self.log.open("ab") as log:
            self.process = self._launch(stdin=subprocess.DEVNULL, stdout=log, stderr=log)
        until(lambda: self.process.poll() is not None or self._answers(), 120)
        assert self.process.poll() is None, self.log.read_text()

    def stop(self):
        if self.process:
            self._signal(signal.SIGCONT)
            self.process.send_signal(self.stop_signal)
            with contextlib.suppress(subprocess.TimeoutExpired):
                self.process.wait(30)
            self.kill()

    def kill(self):
        if self.process:
            self._signal(signal.SIGKILL)
            self.process.wait()
            self.process = None

    @contextlib.contextmanager
    def frozen(self):
        """Connections are accepted and never answered."""
        self._signal(signal.SIGSTOP)
        try:
            yield
        finally:
            self._signal(signal.SIGCONT)

    def _signal(self, number):
        if self.process.poll() is not None:
            return
        # Stopped first, so that it starts no child after they are listed.
        self.process.send_signal(signal.SIGSTOP)
        children = children_of(self.process.pid)
        for pid in (*children, self.process.pid):
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, number)
        if number == signal.SIGKILL:
            until(lambda: not any(map(is_alive, children)))


class Postgres(_Server):
    stop_signal = signal.SIGINT  # SIGTERM would wait for the clients to leave
    fsync = "off"

    def __init__(self, folder):
        super().__init__(folder)
        self._programs = postgres_programs()
        self._password = secrets.token_hex(16)
        self._names = (f"test_{number}" for number in itertools.count())
        # PostgreSQL will not run as root, and no other user can reach pytest's folders.
        self._home = Path(tempfile.mkdtemp(prefix="mlproctor-postgres-"))
        self._user = {"cwd": self._home}
        if os.geteuid() == 0:
            nobody = pwd.getpwnam("nobody")
            os.chown(self._home, nobody.pw_uid, nobody.pw_gid)
            self._user |= {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}

    def __exit__(self, *_):
        self.stop()
        shutil.rmtree(self._home)

    def url(self, database="postgres"):
        return f"postgresql://proctor:{self._password}@127.0.0.1:{self.port}/{database}"

    def new_database(self, like="template1"):
        name = next(self._names)
        with psycopg.connect(self.url(), autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name} TEMPLATE {like}")
        return self.url(name)

    def _launch(self, **streams):
        data = self._home / "data"
        if not data.exists():
            password = self._home / "password"
            password.write_text(self._password)
            password.chmod(0o644)
            options = ["--username=proctor", f"--pwfile={password}", "--auth=scram-sha-256", "--no-sync"]
            initdb = [self._programs / "initdb", *options, "--encoding=UTF8", "--locale=C", data]
            assert subprocess.run(initdb, **self._user, **streams).returncode == 0, self.log.read_text()
        # Without fsync a killed server still loses nothing: only the machine's own crash would.
        settings = {
            "listen_addresses": "127.0.0.1",
            "port": self.port,
            "unix_socket_directories": "",
            "fsync": self.fsync,
            "max_connections": 300,
            "dynamic_shared_memory_type": "mmap",
        }
        options = [f"--{name}={value}" for name, value in settings.items()]
        return subprocess.Popen([self._programs / "postgres", "-D", data, *options], **self._user, **streams)

    def _answers(self):
        with contextlib.suppress(psycopg.OperationalError), psycopg.connect(self.url(), connect_timeout=5):
            return True
        return False


class PgBouncer(_Server):
    """In transaction mode, with fewer connections to the server than its clients have to it."""

    def __init__(self, folder, postgres):
        super().__init__(folder)
        self._program = program("pgbouncer", "/usr/sbin")
        self._postgres = postgres

    def url(self, direct):
        return direct.replace(f":{self._postgres.port}/", f":{self.port}/")

    def _launch(self, **streams):
        home = self._postgres._home  # it will not run as root either
        users, settings = home / f"users-{self.port}", home / f"pgbouncer-{self.port}.ini"
        users.write_text(f'"proctor" "{self._postgres._password}"\n')
        settings.write_text(
            f"[databases]\n* = host=127.0.0.1 port={self._postgres.port}\n"
            f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {self.port}\nunix_socket_dir =\n"
            f"auth_type = scram-sha-256\nauth_file = {users}\n"
            "pool_mode = transaction\ndefault_pool_size = 3\nserver_round_robin = 1\n"
        )
        for file in (users, settings):
            file.chmod(0o644)
        return subprocess.Popen([self._program, settings], **self._postgres._user, **streams)

    def _answers(self):
        url = self.url(self._postgres.url())
        with contextlib.suppress(psycopg.OperationalError), psycopg.connect(url, connect_timeout=5):
            return True
        return False


class Redis(_Server):
    def __init__(self, folder, *arguments):
        super().__init__(folder)
        self._program = program("redis-server", TOOLS / "redis/bin")
        self._password = secrets.token_hex(16)
        self._arguments = arguments
        self.url = f"redis://:{self._password}@127.0.0.1:{self.port}/0"

    def _launch(self, **streams):
        address = ["--bind", "127.0.0.1", "--port", str(self.port), "--requirepass", self._password]
        command = [self._program, *address, "--save", "", "--appendonly", "no", *self._arguments]
        return subprocess.Popen(command, cwd=self.folder, **streams)

    def _answers(self):
        with (
            contextlib.suppress(redis.RedisError),
            redis.Redis.from_url(self.url, socket_timeout=5) as client,
        ):
            return client.ping()
        return False


class S3(_Server):
    stop_signal = signal.SIGKILL  # MinIO lingers on idle connections, and has nothing to flush

    def __init__(self, folder, *, tls=False):
        super().__init__(folder)
        self._program = program("minio", TOOLS / "minio/bin")
        self._names = (f"test-{number}" for number in itertools.count())
        self.endpoint = f"http{'s' * tls}://127.0.0.1:{self.port}"
        self.env = {
            "PROCTOR_S3_ENDPOINT": self.endpoint,
            "AWS_ACCESS_KEY_ID": secrets.token_hex(10),
            "AWS_SECRET_ACCESS_KEY": secrets.token_hex(20),
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
        }
        self._trust = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        if tls:
            self.env["AWS_CA_BUNDLE"] = str(certificate(self.folder / "certs")[0])
            self._trust.load_verify_locations(self.env["AWS_CA_BUNDLE"])

    def client(self):
        return _boto().client(
            "s3",
            endpoint_url=self.endpoint,
            aws_access_key_id=self.env["AWS_ACCESS_KEY_ID"],
            aws_secret_access_key=self.env["AWS_SECRET_ACCESS_KEY"],
            region_name=self.env["AWS_DEFAULT_REGION"],
        )

    def new_bucket(self):
        name = next(self._names)
        with contextlib.closing(self.client()) as client:
            client.create_bucket(Bucket=name)
        return f"s3://{name}"

    def _launch(self, **streams):
        env = {
            "HOME": str(self.folder),
            "MINIO_ROOT_USER": self.env["AWS_ACCESS_KEY_ID"],
            "MINIO_ROOT_PASSWORD": self.env["AWS_SECRET_ACCESS_KEY"],
            "MINIO_UPDATE": "off",
            "MINIO_BROWSER": "off",
        }
        command = [self._program, "server", "--quiet", "--address", f"127.0.0.1:{self.port}"]
        command += ["--certs-dir", self.folder / "certs"]
        return subprocess.Popen([*command, self.folder / "minio"], env=env, **streams)

    def _answers(self):
        with contextlib.suppress(httpx.TransportError):
            return httpx.get(
                f"{self.endpoint}/minio/health/cluster", trust_env=False, verify=self._trust
            ).is_success
        return False
