"""The Matrix specification's OpenAPI definitions and event schemas, as validators."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote, urlsplit

import yaml
from jsonschema import Draft202012Validator, ValidationError
from referencing import Registry, Resource
from referencing.jsonschema import DRAFT202012

APIS = ("client-server", "server-server")
METHODS = ("get", "put", "post", "delete")


@cache
def document(uri: str) -> Resource[Any]:
    return DRAFT202012.create_resource(yaml.load(Path(unquote(urlsplit(uri).path)).read_bytes(), yaml.CSafeLoader))


@cache
def validator(uri: str) -> Draft202012Validator:
    def anchored(uri: str) -> Resource[Any]:
        return DRAFT202012.create_resource({**document(uri).contents, "$id": uri})

    return Draft202012Validator({"$ref": uri}, registry=Registry(retrieve=cache(anchored)))  # type: ignore[call-arg]


def violations(uri: str, value: Any) -> Iterator[ValidationError]:
    return iter(validator(uri).iter_errors(value))


def shape(path: str) -> str:
    """A path template without the names of its parameters."""
    return re.sub(r"\{[^}]*\}", "{}", path)


@dataclass(frozen=True)
class Operation:
    api: str
    method: str
    path: str
    # The URI of its `responses`.
    uri: str

    def __str__(self) -> str:
        return f"{self.method} {self.path}"


def path_pattern(path: str) -> re.Pattern[str]:
    """A rule's ID can't be empty: `/pushrules/global/KIND/` is another route, which the spec does not have."""
    pattern = re.escape(shape(path)).replace(r"\{\}", "[^/]*")
    return re.compile(f"{pattern}(?<!/)" if path.endswith("{ruleId}") else pattern)


class Spec:
    def __init__(self, folder: Path) -> None:
        self.folder = folder.resolve()
        self.error = (self.folder / "api/client-server/definitions/errors/error.yaml").as_uri()
        self.challenge = (self.folder / "api/client-server/definitions/auth_response.yaml").as_uri()
        self.responses: dict[Operation, dict[str, Any]] = {}
        for api in APIS:
            for file in sorted((self.folder / "api" / api).glob("*.yaml")):
                contents = document(file.as_uri()).contents
                base = contents["servers"][0]["variables"]["basePath"]["default"]
                for path, item in contents["paths"].items():
                    for method in item.keys() & METHODS:
                        uri = f"{file.as_uri()}#/paths/{quote(path.replace('/', '~1'))}/{method}/responses"
                        # Two operations on one path are told apart by a trailing space.
                        operation = Operation(api, method.upper(), base + path.strip(), uri)
                        self.responses[operation] = item[method]["responses"]
        self.patterns = [(path_pattern(operation.path), operation) for operation in self.responses]
        self.events = {file.stem: file.as_uri() for file in (self.folder / "event-schemas/schema").glob("*.yaml")}

    def find(self, method: str, path: str) -> list[Operation]:
        """The operations that a request is for. A literal segment beats a parameter."""
        path = re.sub(r"^(/_matrix/\w+)/r0/", r"\1/v3/", path)
        # An empty state key may be left out with its slash.
        path = re.sub(r"(/rooms/[^/]*/state/[^/]+)$", r"\1/", path)
        found = [op for pattern, op in self.patterns if op.method == method and pattern.fullmatch(path)]
        fewest = min((operation.path.count("{") for operation in found), default=0)
        return [operation for operation in found if operation.path.count("{") == fewest]

    def event_schema(self, event: dict[str, Any]) -> str | None:
        subtype = event["content"].get("msgtype") or event["content"].get("method")
        return self.events.get(f"{event['type']}${subtype}") or self.events.get(event["type"])
