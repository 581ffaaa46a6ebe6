"""A real sshd on loopback, with a configuration and keys of its own."""

import getpass
import os
import shutil
import socket
import subprocess

from tests.support.needs import missing, reaches_for
from tests.support.services import free_port
from tests.support.waiting import until


class Sshd:
    def __init__(self, folder):
        self.folder = folder
        self.authorized = folder / "authorized_keys"
        self.config = folder / "ssh_config"

    def __enter__(self):
        reaches_for("OpenSSH")
        program = shutil.which("sshd", path=f"{os.environ['PATH']}:/usr/sbin")
        if not (program and shutil.which("ssh")):
            missing("OpenSSH's server and client; run `make services`")
        if os.geteuid() == 0:
            os.makedirs("/run/sshd", exist_ok=True)
        self.port = free_port()
        host = self._new_key("host")
        (self.folder / "known_hosts").write_text(f"[127.0.0.1]:{self.port} {host.read_text()}")
        self.authorized.touch()
        self.config.touch()
        settings = self.folder / "sshd_config"
        settings.write_text(
            f"ListenAddress 127.0.0.1:{self.port}\nHostKey {host.with_suffix('')}\nPidFile none\nUsePAM no\n"
            f"AuthorizedKeysFile {self.authorized}\nStrictModes no\nAuthenticationMethods publickey\n"
        )
        with (self.folder / "sshd.log").open("w") as log:
            self._process = subprocess.Popen([program, "-D", "-e", "-f", settings], stderr=log)
        until(self._listens)
        return self

    def __exit__(self, *_):
        self._process.terminate()
        self._process.wait()

    def new_alias(self, alias):
        """A host alias with a new key, which is not yet authorized. Gives the public key's file."""
        public = self._new_key(alias)
        with self.config.open("a") as config:
            config.write(
                f"Host {alias}\nHostName 127.0.0.1\nPort {self.port}\nUser {getpass.getuser()}\n"
                f"IdentityFile {public.with_suffix('')}\nIdentitiesOnly yes\nIdentityAgent none\n"
                f"UserKnownHostsFile {self.folder / 'known_hosts'}\nBatchMode yes\n"
            )
        return public

    def authorize(self, line):
        with self.authorized.open("a") as keys:
            keys.write(line)

    def ssh(self, *arguments, text=""):
        command = ["ssh", "-F", self.config, *arguments]
        return subprocess.run(command, input=text, capture_output=True, text=True, check=False)

    def _new_key(self, name):
        subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", self.folder / name], check=True)
        return self.folder / f"{name}.pub"

    def _listens(self):
        assert self._process.poll() is None, (self.folder / "sshd.log").read_text()
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0
