"""Schemathesis sends what the OpenAPI document allows, and what it forbids."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

from tests.support.deployments import API_KEY

CHECKS = (
    *("not_a_server_error", "status_code_conformance", "content_type_conformance"),
    *("response_headers_conformance", "response_schema_conformance", "ignored_auth"),
)


def test_no_request_gets_a_server_error_or_an_answer_that_the_document_does_not_describe(service, spec_for, tmp_path):
    client = service.client
    spec = spec_for(service, max_steps=2, checkpoint_every=1)
    job = client.wait(
        client.submit(spec | {"evaluations": [{"judge": {"server": "likes-short"}, "max_new_tokens": 4}]}).id
    )
    client.set_alias("kept", job.id)  # so that it is not deleted
    client.set_project("default", requests_per_minute=None)
    known = {
        "job_id": [job.id, next(client.evaluations(job.id)).id],
        "model_id": [job.id],
        "dataset_id": [service.dataset],
    }
    dictionaries = "".join(f"[dictionaries.{name}]\nvalues = {json.dumps(ids)}\n" for name, ids in known.items())
    bindings = "".join(f'{name} = {{ dictionary = "{name}", probability = 0.7 }}\n' for name in known)
    (tmp_path / "schemathesis.toml").write_text(f"{dictionaries}[parameters]\n{bindings}")
    command = [
        *(Path(sys.executable).with_name("schemathesis"), "run", f"{service.url}/openapi.json", "--no-color"),
        *("--header", f"Authorization: Bearer {API_KEY}", "--checks", ",".join(CHECKS), "--seed", "1"),
        *("--max-examples", os.environ.get("SCHEMATHESIS_EXAMPLES", "8"), "--generation-database", "none"),
        *("--phases", os.environ.get("SCHEMATHESIS_PHASES", "fuzzing"), "--suppress-health-check", "all"),
        # A made-up target would be somebody's host. Webhooks have tests of their own.
        *("--exclude-name", "POST /webhooks"),
    ]
    run = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    print(run.stdout[-2000:])
    assert run.returncode == 0, run.stdout[-12_000:] + run.stderr
    assert int(re.search(r"(\d+) generated", run.stdout)[1]) > 200
