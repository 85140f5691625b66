"""Hooks that take Schemathesis past the 404s, on a server that runs `project/`.

An operation's calls take turns: one is made to succeed, one has real ids but is otherwise as generated, and one is left
alone. Each answer is noted in `answers.txt`, so that the test can tell what was reached.
"""

import itertools
import os
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache
from typing import Any

import httpx
import schemathesis
from schemathesis import Case, HookContext, Response

JSON = "application/json"
admin = httpx.Client(base_url=os.environ["HEDDLE_URL"], headers={"Authorization": "Bearer root-key", "Accept": JSON})
numbers = itertools.count()
calls: Counter[str] = Counter()


@dataclass
class Real:
    """What a call needs in order to succeed."""

    path: dict[str, str] = field(default_factory=dict)
    query: dict[str, Any] = field(default_factory=dict)
    body: dict[str, Any] | None = None


def get(path: str) -> Any:
    return admin.get(f"/v1/{path}").raise_for_status().json()


def post(path: str, **body: Any) -> Any:
    return admin.post(f"/v1/{path}", json=body).raise_for_status().json()


def new_name() -> str:
    return f"name-{next(numbers)}"


def run(workflow: str, user_id: str = "alice") -> Any:
    return post(f"threads/{new_name()}/run?wait=20", workflow=workflow, user_id=user_id)


def approve(status: Any, **more: Any) -> Any:
    path = f"threads/{status['thread_id']}/resume?wait=20"
    return post(path, interrupt_id=status["interrupts"][0]["id"], decision="approve", **more)


def thread(status: Any) -> dict[str, str]:
    return {"thread_id": status["thread_id"]}


@cache
def toured() -> dict[str, str]:
    """A thread that has been through every kind of node. It leaves something in each of the tenant's lists."""
    run("fails")
    run("pays")
    done = approve(approve(run("tour"), value=1, comment="Yes"), args={"card": "5555-5555"})
    assert done["status"] == "completed", done
    return thread(done)


@cache
def token() -> str:
    return str(post("tokens", user_id="alice")["token"])


def events() -> Any:
    return get(f"threads/{toured()['thread_id']}/events")["items"]


def seq_of(event_type: str) -> int:
    return int(next(event["seq"] for event in events() if event["type"] == event_type))


def to_resume() -> Real:
    paused = run("pays")
    return Real(thread(paused), body={"interrupt_id": paused["interrupts"][0]["id"], "decision": "approve"})


def memory() -> dict[str, str]:
    return {"user_id": "alice", "id": post("users/alice/memories", text=new_name())["id"]}


def document() -> dict[str, str]:
    return {"collection": "kb", "id": post("knowledge/kb/documents", source=new_name(), text="Green tea")["id"]}


NOTE = {"text": "Ordered tea", "action": "order", "entity": {"type": "order", "id": 7}}

# By operation, given the number of its turn. Those left out need only `usual` ids.
NEEDS: dict[str, Callable[[int], Real]] = {
    "start_run": lambda _: Real({"thread_id": new_name()}, body={"workflow": "pays", "user_id": "alice"}),
    "resume_run": lambda _: to_resume(),
    "retry_run": lambda _: Real(thread(run("fails"))),
    "cancel_run": lambda _: Real(thread(run("pays"))),
    "get_status": lambda turn: Real(toured() if turn % 2 else thread(run("pays"))),
    "get_events": lambda turn: Real(toured(), {"after": events()[-1]["seq"]} if turn == 7 else {}),
    "fork_thread": lambda _: Real(toured(), body={"checkpoint": seq_of("step.completed"), "thread_id": new_name()}),
    "delete_thread": lambda _: Real(thread(run("fails"))),
    "get_prompt": lambda _: Real(toured(), {"seq": seq_of("model.started")}),
    "get_costs": lambda _: Real(query={"group_by": "workflow,node,model,user,tenant,day"}),
    "list_budgets": lambda _: Real(query={"user_id": "alice"}),
    "mint_token": lambda _: Real(body={"user_id": "bob"}),
    "erase_user": lambda _: Real({"user_id": run("pays", new_name())["user_id"]}),
    "store_memories": lambda turn: Real(body={"items": [NOTE]} if turn % 2 else NOTE),
    "search_memories": lambda _: Real(body={"query": "tea"}),
    "forget_memories": lambda _: Real({"user_id": "bob"}),
    "forget_memory": lambda _: Real(memory()),
    "add_document": lambda _: Real(body={"source": new_name(), "text": "Black tea", "version": "2"}),
    "get_document": lambda _: Real(document()),
    "delete_document": lambda _: Real(document()),
    "search_documents": lambda _: Real(body={"query": "tea"}),
    "resend_delivery": lambda _: Real({"id": get("webhooks/deliveries")["items"][0]["id"]}),
}


def usual() -> dict[str, str]:
    return {"user_id": "alice", "collection": "kb", "name": "tour", **toured()}


@schemathesis.hook
def before_load_schema(context: HookContext, raw_schema: dict[str, Any]) -> None:
    """The document leaves room for later keys. Here it has none, so that a key which it lacks is a failure."""
    for schema in raw_schema["components"]["schemas"].values():
        if "properties" in schema:
            schema.setdefault("additionalProperties", False)


@schemathesis.hook
def before_call(context: HookContext, case: Case[Any], kwargs: dict[str, Any]) -> None:
    operation = case.operation.definition.raw
    name = operation["operationId"]
    turn, way = divmod(calls[name], 3)
    calls[name] += 1
    # An end user and a client are shown other forms than an admin is.
    key = ["root-key", "root-key", token(), "root-key", "desk-key", token()][turn % 6]
    headers = {"Authorization": f"Bearer {key}", "Accept": JSON}

    if way < 2:
        real = NEEDS.get(name, lambda _: Real())(turn)
        ids = usual() | real.path
        case.path_parameters = {parameter: ids[parameter] for parameter in case.path_parameters or {}}
        if way == 0:
            media_types = list(operation["responses"].get("200", {}).get("content", [JSON]))
            headers["Accept"] = media_types[turn % len(media_types)]
            case.headers.clear()
            case.query = real.query
            if real.body:
                case.body, case.media_type = real.body, JSON
            if turn % 8 >= 4 and any(parameter["name"] == "wait" for parameter in operation["parameters"]):
                case.query["wait"] = 20
    case.headers.update(headers)


@schemathesis.hook
def after_call(context: HookContext, case: Case[Any], response: Response) -> None:
    media_type = response.headers.get("content-type", [""])[0].split(";")[0]
    with open("answers.txt", "a") as answers:
        print(case.operation.definition.raw["operationId"], response.status_code, media_type, file=answers)
