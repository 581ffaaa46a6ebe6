"""The node's addresses, and an administrator's access to its API server."""

import json
import secrets
import ssl

import httpx
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec

# boot.sh has the same.
ADDRESS, PODS, SERVICES = "10.244.0.1", "10.244.0.0/24", "10.96.0.0/16"
DNS = "10.96.0.10"
SERVER = f"https://{ADDRESS}:6443"


def write_credentials(folder, server):
    """Writes tokens.csv, accounts.key and kubeconfig."""
    token = secrets.token_hex(16)
    (folder / "tokens.csv").write_text(f"{token},admin,admin,system:masters\n")
    (folder / "accounts.key").write_bytes(
        ec.generate_private_key(ec.SECP256R1()).private_bytes(
            serialization.Encoding.PEM,
            serialization.PrivateFormat.TraditionalOpenSSL,
            serialization.NoEncryption(),
        )
    )
    cluster = {"server": server, "certificate-authority": str(folder / "certificates/apiserver.crt")}
    config = {
        "apiVersion": "v1",
        "kind": "Config",
        "clusters": [{"name": "test", "cluster": cluster}],
        "users": [{"name": "test", "user": {"token": token}}],
        "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
        "current-context": "test",
    }
    (folder / "kubeconfig").touch(0o600)
    (folder / "kubeconfig").write_text(json.dumps(config))


def client(folder, server=SERVER):
    """It works only in the server's network."""
    token = (folder / "tokens.csv").read_text().partition(",")[0]
    return httpx.Client(
        base_url=server,
        headers={"Authorization": f"Bearer {token}"},
        verify=ssl.create_default_context(cafile=folder / "certificates/apiserver.crt"),
        trust_env=False,
        timeout=60,
    )


def watch(api, path):
    """Gives all the objects of a collection by their uids, and again after each change."""
    while True:
        listed = api.get(path, timeout=None).raise_for_status().json()
        objects = {each["metadata"]["uid"]: each for each in listed["items"]}
        yield dict(objects)
        since = {"watch": "true", "resourceVersion": listed["metadata"]["resourceVersion"]}
        with api.stream("GET", path, params=since, timeout=None) as stream:
            # `iter_lines` would also split at the line breaks of Unicode, which JSON does not escape.
            rest = b""
            for chunk in stream.raise_for_status().iter_bytes():
                *lines, rest = (rest + chunk).split(b"\n")
                for event in map(json.loads, lines):
                    if event["type"] == "DELETED":
                        del objects[event["object"]["metadata"]["uid"]]
                    elif event["type"] != "ERROR":  # which ends the stream
                        objects[event["object"]["metadata"]["uid"]] = event["object"]
                yield dict(objects)
