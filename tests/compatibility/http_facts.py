"""What the OpenAPI document offers and demands. Workers are upgraded with the service, so their routes are left out."""

from mlproctor_gateway.app import create_app
from mlproctor_gateway.http.errors import STATUSES
from tests.compatibility.shapes import Shapes, default


def current():
    return [*facts(create_app(None, lambda: True).openapi()), *refusals(STATUSES)]


def refusals(statuses):
    return [(f"refusal {code}", f"has status {status}") for code, status in statuses.items()]


def facts(document):
    shapes = Shapes(document.get("components", {}).get("schemas", {}))
    for path, methods in document["paths"].items():
        if path.startswith("/v1/worker/"):
            continue
        for method, route in methods.items():
            name = f"{method.upper()} {path}"
            yield (name,)
            yield from ((name, f"open to {role}") for role in route.get("x-roles", []))
            if "x-roles" in route:
                yield name, "requires a token"
            for parameter in route.get("parameters", []):
                label = f"{parameter['in']} {parameter['name']}"
                yield from shapes.request((name, label), parameter["schema"])
                if parameter.get("required"):
                    yield name, f"requires {label}"
                else:
                    yield name, label, default(parameter["schema"])
            body = route.get("requestBody", {})
            if body.get("required"):
                yield name, "requires a body"
            for media, content in body.get("content", {}).items():
                yield from shapes.request((name, f"body {media}"), content.get("schema", {}))
            for status, reply in route["responses"].items():
                for media, content in reply.get("content", {}).items():
                    owner = ("any refusal" if status == "default" else name, f"{status} {media}")
                    yield from shapes.reply(owner, content.get("schema", {}))
