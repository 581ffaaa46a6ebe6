import json
import re

from mlproctor.operations import OPERATIONS


def test_the_openapi_document_is_whole_and_promises_no_422(service):
    document = service.http.get("/openapi.json").json()
    schemas = document["components"]["schemas"]
    assert set(re.findall(r'"#/components/schemas/([^"]+)"', json.dumps(document))) <= schemas.keys()
    assert [schemas[kind.__name__]["properties"]["op"]["const"] for kind in OPERATIONS.values()] == list(
        OPERATIONS
    )
    responses = {
        tuple(route["responses"]) for methods in document["paths"].values() for route in methods.values()
    }
    assert responses == {("200", "default")}
