"""One ticket of `config/`, through `heddle_client`, which the test has just generated from the server's document."""

import os

from heddle_client import AuthenticatedClient, models  # type: ignore[import-not-found]
from heddle_client.api.costs import list_thread_costs  # type: ignore[import-not-found]
from heddle_client.api.inbox import list_decisions, list_interrupts  # type: ignore[import-not-found]
from heddle_client.api.runs import get_events, resume_run, start_run  # type: ignore[import-not-found]

THREAD = "tickets/1001"
client = AuthenticatedClient(
    os.environ["HEDDLE_URL"], "ticket-key", headers={"Accept": "application/json"}, raise_on_unexpected_status=True
)

question = {"question": "Nobody can connect to the VPN. It says the gateway is not responding."}
request = models.RunRequest.from_dict({"workflow": "ticket", "input": question})
paused = start_run.sync(THREAD, client=client, body=request, wait=30)
assert paused.status is models.Status.INTERRUPTED, paused

[waiting] = list_interrupts.sync(client=client, kind=models.InterruptKind.TOOL).items
assert (waiting.thread_id, waiting.id) == (THREAD, paused.interrupts[0].id), waiting
assert (waiting.tool, waiting.args, waiting.risk) == ("restart_service", {"name": "vpn"}, models.Risk.HIGH), waiting

approval = models.ResumeRequest(interrupt_id=str(waiting.id), decision=models.Choice.APPROVE, comment="Go ahead")
done = resume_run.sync(THREAD, client=client, body=approval, wait=30, idempotency_key="click-1")
assert (done.status, done.state["status"]) == (models.Status.COMPLETED, "done"), done

late = resume_run.sync(THREAD, client=client, body=approval)
assert isinstance(late, models.Problem) and late.code == "already_decided", late

[decided] = list_decisions.sync(client=client).items
assert (decided.decision, decided.comment) == (models.Decision.APPROVE, "Go ahead"), decided
assert decided.decided_at > paused.created_at, decided

events = get_events.sync(THREAD, client=client).items
completed = [event.node for event in events if event.type_ == "node.completed"]
assert completed == ["supervisor", "retrieval", "plan", "execute"], completed

costs = list_thread_costs.sync(THREAD, client=client)
assert ([record.node for record in costs.items], costs.total) == (["supervisor", "plan"], done.cost), costs
