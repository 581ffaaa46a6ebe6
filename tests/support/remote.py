"""The operator's client, with requests spelt out and answers as plain JSON, so that a test sees the API itself."""

from mlproctor._admin.client import AdminClient
from mlproctor._admin.resource import jsonable
from mlproctor_cli.services.installation import install


class Remote(AdminClient):
    def get(self, route, **query):
        given = {name: value for name, value in query.items() if value is not None}
        return self._json("GET", route, params=given)

    def post(self, route, body=None):
        return self._json("POST", route, json=body)

    def put(self, route, body):
        return self._json("PUT", route, json=body)

    def delete(self, route):
        return self._json("DELETE", route)

    def install(self, folder):
        return jsonable(install(self, folder))
