"""Reads a description and calls from the JSON file that is named, and prints an objection or null for each call."""

import json
import sys
from pathlib import Path
from typing import Any

import yaml
from openapi_core import OpenAPI
from openapi_core.exceptions import OpenAPIError
from openapi_core.testing import MockRequest, MockResponse


def objection(api: OpenAPI, call: dict[str, Any]) -> str | None:
    headers: dict[str, str] = dict(call["headers"])
    request = MockRequest(
        "http://localhost",
        call["method"],
        call["path"],
        headers=headers,
        data=call["body"].encode() or None,
        content_type=headers.get("content-type", ""),
    )
    try:
        api.validate_request(request)
        api.validate_response(request, MockResponse(json.dumps(call["reply"]).encode(), call["status"]))
    except OpenAPIError as error:
        return f"{error}: {error.__cause__}"
    return None


def main() -> None:
    given: dict[str, Any] = json.loads(Path(sys.argv[1]).read_text())
    api = OpenAPI.from_dict(yaml.safe_load(given["description"]))
    print(json.dumps([objection(api, call) for call in given["calls"]]))


main()
