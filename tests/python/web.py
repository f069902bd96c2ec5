"""The HTTP port's routes other than loads."""

import http.client
import json
from urllib.parse import urlencode

from loading import basic, request
from prometheus_client.parser import text_string_to_metric_families
from server import PATIENCE_S

ENDLESS = "SELECT sum(value % 7) FROM generate_series(1, 1000000000000000)"


def as_user(server):
    return {"Authorization": basic(server.name, server.password)}


def fetch(host, port, path, headers=None):
    connection = http.client.HTTPConnection(host, port, timeout=PATIENCE_S)
    try:
        connection.request("GET", path, headers=headers or {})
        response = connection.getresponse()
        return response, response.read().decode()
    finally:
        connection.close()


def metrics(server, headers=None, host=None):
    """By name, and then the values of the labels in order."""
    response, text = fetch(host or server.host, server.http_port, "/metrics", headers)
    assert response.status == 200, text
    samples = [sample for family in text_string_to_metric_families(text) for sample in family.samples]
    found = {(sample.name, *sample.labels.values()): sample.value for sample in samples}
    assert len(found) == len(samples)
    return found


def schema(server, **params):
    status, reply = request(server, "GET", f"/api/schema?{urlencode(params)}", headers=as_user(server))
    assert status == 200, reply
    return reply


def post(server, path, body, **headers):
    return request(server, "POST", path, json.dumps(body), {"Content-Type": "application/json", **headers})
