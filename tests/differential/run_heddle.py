"""Runs trials on a real `heddle serve`, over HTTP."""

import json
import re
import subprocess
import tempfile
import time
import urllib.error
import urllib.request
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from as_heddle import workflows
from model import Json, Outcome, Trial

PATIENCE_SECONDS = 300
WITHOUT_PROXY = urllib.request.build_opener(urllib.request.ProxyHandler({}))


@contextmanager
def serve(binary: Path, trials: list[Trial]) -> Iterator[str]:
    """Serves the trials' workflows from a temporary folder, and yields the server's URL."""
    with tempfile.TemporaryDirectory(prefix="heddle-differential.") as folder:
        project = Path(folder)
        (project / "heddle.yaml").write_text("format: 1\n")
        (project / "workflows").mkdir()
        for trial in trials:
            for workflow in workflows(trial.graph):
                # A random suffix, since names that differ only in case are one file on some systems.
                with tempfile.NamedTemporaryFile(
                    "w", dir=project / "workflows", prefix=f"{workflow['name']}.", suffix=".yaml", delete=False
                ) as file:
                    json.dump(workflow, file, indent=1)
        log = project / "log"
        database = f"sqlite://{project}/heddle.db"
        command = [str(binary), "serve", "--config", folder, "--listen", "127.0.0.1:0", "--database-url", database]
        # An empty environment keeps the caller's keys and log filters away from the server.
        with log.open("w") as output, subprocess.Popen(command, stdout=output, stderr=output, env={}) as server:
            try:
                deadline = time.monotonic() + PATIENCE_SECONDS
                while not (found := re.search(r"listening on (http://[\d.]+:\d+)\D", log.read_text())):
                    if server.poll() is not None or time.monotonic() > deadline:
                        raise RuntimeError(f"Heddle did not start:\n{log.read_text()}")
                    time.sleep(0.05)
                yield found[1]
            finally:
                server.kill()


def post(url: str, body: Json) -> Json:
    headers = {"Content-Type": "application/json"}
    request = urllib.request.Request(f"{url}?wait={PATIENCE_SECONDS}", json.dumps(body).encode(), headers)
    try:
        with WITHOUT_PROXY.open(request, timeout=2 * PATIENCE_SECONDS) as response:
            status: Json = json.load(response)
    except urllib.error.HTTPError as refusal:
        raise RuntimeError(f"{url} answered {refusal.code}: {refusal.read().decode()}") from None
    return status


def run_on_heddle(url: str, trial: Trial) -> list[Outcome]:
    thread = f"{url}/v1/threads/{trial.seed}"
    outcomes = []
    for given in trial.inputs:
        outcome = Outcome()
        outcomes.append(outcome)
        status = post(f"{thread}/run", {"workflow": trial.graph.name, "input": given})
        while status["status"] == "interrupted":
            interrupts = status["interrupts"]
            outcome.pauses.append(sorted(each["title"] for each in interrupts))
            answers = trial.answers(outcome.pauses[-1])
            for each in interrupts:
                if each["title"] in answers:
                    decision = {"interrupt_id": each["id"], "decision": "approve", "value": answers[each["title"]]}
                    status = post(f"{thread}/resume", decision)
        if status["status"] != "completed":
            outcome.error = status["error"]["code"] if status["error"] else status["status"]
            break
        state = outcome.state = status["state"]
        state["chat"] = [[each["id"], each["role"], each["content"]] for each in state["chat"]]
    return outcomes
