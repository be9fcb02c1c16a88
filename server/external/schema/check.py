"""Holds the exchanges that the tests recorded against the Matrix specification's schemas."""

import argparse
import json
import re
import sys
import tomllib
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from urllib.parse import parse_qs, unquote, urlsplit

from jsonschema import ValidationError

from spec import APIS, Operation, Spec, shape, violations

ALLOWED = Path(__file__).with_name("allowed.toml")
# Lower it when an entry goes. It never rises.
MOST_ALLOWED = 2
# The sweep's answers are validated, but a route that only the sweep reaches has no test of what it does.
SWEEP = "bad_input::"
# With this parameter a send is MSC4140's operation, not the spec's, and answers with a delay ID.
DELAY = "org.matrix.msc4140.delay"
# These need an outside service, so a refusal is all that there is to test.
DECLINED = re.compile(r"POST .*/(msisdn/requestToken|3pid)|GET .*/policy_server")
# Weft's own pages, and its endpoints of OAuth 2.0.
PAGES = "/_matrix/client/weft/"
OAUTH = Path(__file__).with_name("oauth.yaml").resolve().as_uri()
# An event's envelope differs by endpoint, and the endpoint's own schema checks it.
ENVELOPE = {"event_id": "$e", "room_id": "!r:a.test", "sender": "@s:a.test", "origin_server_ts": 0}

Json = Any


def objects(value: Json) -> Iterator[dict[str, Json]]:
    """Every object in `value`, at any depth."""
    if isinstance(value, dict):
        yield value
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from objects(item)


def events(value: Json) -> Iterator[dict[str, Json]]:
    """Every event in `value`. Content is its sender's, so nothing in it counts as one."""
    if isinstance(value, dict) and isinstance(value.get("type"), str) and isinstance(value.get("content"), dict):
        yield value
        yield from events(value.get("unsigned"))
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from events(item)


def is_no_room_event(event: Json) -> bool:
    if not isinstance(event, dict):
        return False
    return event.keys() - {"sender" if event.get("type") == "m.presence" else "room_id"} == {"type", "content"}


def key(value: Json) -> str:
    return json.dumps(value, sort_keys=True)


def describe(error: ValidationError) -> str:
    """Where and how a value is wrong, in words that are the same in every run."""
    steps = (step if re.fullmatch(r"[a-z_.]+", str(step)) else "*" for step in error.absolute_path)
    rule = error.message if error.validator == "required" else f"breaks `{error.validator}`"
    return f"/{'/'.join(map(str, steps))} {rule}"


class Checker:
    def __init__(self, spec: Spec, routes: list[list[str]], exchanges: list[Json]) -> None:
        self.spec = spec
        served = {(method, shape(path)) for method, path in routes}
        self.implemented = {op for op in spec.responses if (op.method, shape(op.path)) in served}
        self.exercised: set[Operation] = set()
        # Each finding, with the first example of it.
        self.findings: dict[str, str] = {}
        self.responses: set[str] = set()
        self.events: set[str] = set()
        # Content that a test supplied comes back as it was, however odd.
        self.supplied = {key(found) for exchange in exchanges for found in objects(exchange["request"])} | {"{}"}
        for exchange in exchanges:
            if "url" in exchange:
                self.check(exchange)
        for operation in self.implemented - self.exercised:
            self.findings[f"{operation}: not exercised"] = "no test gets a success from it"
        for operation in spec.responses.keys() - self.implemented:
            if operation.api == "client-server":
                self.findings[f"{operation}: not implemented"] = "the router has no such route"

    def check(self, exchange: Json) -> None:
        path, status, body = urlsplit(exchange["url"]).path, exchange["status"], exchange["response"]
        if exchange["method"] in ("HEAD", "OPTIONS") or not path.startswith(("/_matrix/", "/.well-known/matrix/")):
            return
        delayed = DELAY in parse_qs(urlsplit(exchange["url"]).query)
        operations = [] if delayed else self.spec.find(exchange["method"], path)
        if not (exchange["test"] or "").startswith(SWEEP):
            self.exercised.update(op for op in operations if status < 400 or DECLINED.fullmatch(str(op)))
        name = str(operations[0]) if operations else "outside the spec"
        if (seen := key([name, status, exchange["type"], body])) in self.responses:
            return
        self.responses.add(seen)
        # Where operations share a path, it is enough to be a sound answer of one.
        readings: list[Operation | None] = [*operations] or [None]
        faults = min((list(self.faults(op, exchange)) for op in readings), key=len)
        for fault, detail in faults:
            self.findings.setdefault(f"{name} {status}: {fault}", f"{exchange['test']}: {detail}")
        for event in events(body):
            self.check_event(event, exchange["test"])

    def faults(self, operation: Operation | None, exchange: Json) -> Iterator[tuple[str, str]]:
        status, body = exchange["status"], exchange["response"]
        own = urlsplit(exchange["url"]).path.partition(PAGES)[2]
        if own and not (isinstance(body, dict) and "errcode" in body):
            yield from self.faults_of_own(own, exchange)
            return
        # The spec leaves `Range` to HTTP, by which a part of a download is answered as the whole would be.
        if status == 206 and operation and re.search("/_matrix/(client|media)/.*/download/", str(operation)):
            status = 200
        listed = self.spec.responses[operation].get(str(status)) if operation else None
        content = (listed or {}).get("content", {})
        if status == 401 and isinstance(body, dict) and "flows" in body:
            schema = self.spec.challenge
        elif operation and "schema" in content.get("application/json", {}):
            schema = f"{operation.uri}/{status}/content/application~1json/schema"
            # The spec's two forms overlap, so no whole event is just one of them. The request says which is meant.
            if "oneOf" in content["application/json"]["schema"] and "format=event" in exchange["url"]:
                schema += "/oneOf/1"
            # Any route may refuse a token, though one with interactive auth lists only its challenge under 401.
            if status == 401 and isinstance(body, dict) and "errcode" in body:
                schema = self.spec.error
        elif status >= 400:
            schema = self.spec.error
        else:
            if operation and listed is None:
                yield "the spec lists no such status", key(body)
            return
        if not (exchange["type"] or "").startswith("application/json"):
            yield "is not application/json", str(exchange["type"])
        # The spec's text on account data and tags sends them down `/events`, whose schema knows only room events.
        # matrix-js-sdk reads presence and typing there too, in a preview. Each is held to the schema of its type.
        if str(operation) == "GET /_matrix/client/v3/events" and status == 200:
            body = body | {"chunk": [event for event in body.get("chunk", []) if not is_no_room_event(event)]}
        # A filter's `event_fields` asks for events without their required fields.
        trimmed = "event_fields" in unquote(exchange["url"])
        for error in violations(schema, body):
            if not (trimmed and error.validator == "required"):
                yield describe(error), error.message

    def faults_of_own(self, name: str, exchange: Json) -> Iterator[tuple[str, str]]:
        status, endpoint = exchange["status"], name.partition("oauth2/")[2]
        if name == ".well-known/openid-configuration":
            same = exchange | {"url": "/_matrix/client/v1/auth_metadata"}
            [operation] = (known for known in self.spec.responses if str(known) == f"GET {same['url']}")
            yield from self.faults(operation, same)
            return
        if not endpoint:
            if status != 303 and not (exchange["type"] or "").startswith("text/html"):
                yield f"the page {name} is not HTML", str(exchange["type"])
            return
        schemas = [f"{OAUTH}#/{'error' if status >= 400 else endpoint}"]
        if (endpoint, status) == ("register", 201):
            schemas.append((self.spec.folder / "schemas/oauth2-client-metadata.yaml").as_uri())
        for schema in schemas:
            for error in violations(schema, exchange["response"]):
                yield f"{name} {describe(error)}", error.message

    def check_event(self, event: dict[str, Json], test: str) -> None:
        schema = self.spec.event_schema(event)
        redacted = isinstance(event.get("unsigned"), dict) and "redacted_because" in event["unsigned"]
        bare = {name: event[name] for name in ("type", "content", "state_key", "redacts") if name in event}
        if not schema or redacted or key(event["content"]) in self.supplied or key(bare) in self.events:
            return
        self.events.add(key(bare))
        for error in violations(schema, ENVELOPE | bare):
            self.findings.setdefault(f"{event['type']}: {describe(error)}", f"{test}: {key(bare)}")

    def totals(self) -> Iterator[str]:
        yield f"{len(self.responses)} distinct responses and {len(self.events)} distinct events validated"
        for api in APIS:
            defined = {operation for operation in self.spec.responses if operation.api == api}
            implemented = defined & self.implemented
            exercised = implemented & self.exercised
            yield f"{api}: {len(exercised)} exercised, {len(implemented)} implemented, {len(defined)} operations"


def complaints(findings: dict[str, str], allowed: dict[str, str], most: int) -> Iterator[str]:
    for finding in sorted(findings.keys() - allowed.keys()):
        yield f"{finding}\n    {findings[finding][:300]}"
    for finding, reason in sorted(allowed.items()):
        if finding not in findings:
            yield f"{finding}\n    no longer happens: remove it from {ALLOWED.name}"
        elif not reason.strip():
            yield f"{finding}\n    needs a reason in {ALLOWED.name}"
    if len(allowed) > most:
        yield f"{ALLOWED.name} may only shrink, but has {len(allowed)} entries instead of {most}"
    elif len(allowed) < most:
        yield f"{ALLOWED.name} has shrunk: lower MOST_ALLOWED to {len(allowed)}"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("spec", type=Path, help="a folder with the spec's api/ and event-schemas/")
    parser.add_argument("record", type=Path, help="the file that WEFT_EXCHANGES named while the tests ran")
    arguments = parser.parse_args()
    if not (arguments.spec / "api/client-server").is_dir():
        parser.error(f"{arguments.spec} has no api/client-server folder")
    if not arguments.record.is_file():
        parser.error(f"{arguments.record} does not exist: run the tests with WEFT_EXCHANGES set to it")
    with arguments.record.open("rb") as lines:
        head, *exchanges = map(json.loads, lines)
    checker = Checker(Spec(arguments.spec), head["routes"], exchanges)
    failures = list(complaints(checker.findings, tomllib.loads(ALLOWED.read_text("utf-8-sig")), MOST_ALLOWED))
    print(*failures, *checker.totals(), f"{len(failures)} failures, {MOST_ALLOWED} allowed divergences", sep="\n")
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
