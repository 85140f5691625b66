"""LangGraph's Python SDK against Heddle. Arguments: the URL and a key."""

import sys
from collections.abc import Iterator
from typing import Any

from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.pregel.remote import RemoteGraph
from langgraph_sdk import get_sync_client
from langgraph_sdk.errors import ConflictError, NotFoundError, UnprocessableEntityError

client: Any = get_sync_client(url=sys.argv[1], api_key=sys.argv[2])


def saying(text: str) -> dict[str, Any]:
    return {"messages": [{"role": "user", "content": text}]}


def new_thread() -> str:
    return str(client.threads.create()["thread_id"])


def stream(thread: str, **options: Any) -> Iterator[Any]:
    yield from client.runs.stream(thread, "chat", stream_mode=["values", "updates", "messages-tuple"], **options)


def text_of(parts: list[Any]) -> str:
    """The reply as a client would put it together from its chunks."""
    text = ""
    for message, _ in (part.data for part in parts if part.event == "messages"):
        text = "" if message["type"] == "remove" else text + message["content"]
    return text


def refused(error: type[Exception], mention: str, call: Any) -> None:
    try:
        call()
    except error as refusal:
        assert mention in str(refusal), refusal
    else:
        raise AssertionError(f"not refused: {mention}")


def streams() -> None:
    assistant = client.assistants.search(graph_id="chat")[0]["assistant_id"]
    assert client.assistants.get_schemas(assistant)["input_schema"]["required"] == ["messages"]
    assert {"source": "__start__", "target": "reply", "conditional": False} in client.assistants.get_graph("chat")[
        "edges"
    ]
    thread = client.threads.create(metadata={"topic": "greeting"})["thread_id"]
    assert client.threads.get_state(thread)["values"] == {}

    parts = list(stream(thread, input=saying("hello")))
    assert parts[0].event == "metadata"
    assert text_of(parts) == "Hello there, friend"
    question, reply = parts[-1].data["messages"]
    assert (question["type"], reply["type"], reply["content"]) == ("human", "ai", "Hello there, friend")
    assert {part.data[0]["id"] for part in parts if part.event == "messages"} == {reply["id"]}
    assert [part.data for part in parts if part.event == "updates"] == [{"reply": {"messages": [reply]}}]

    assert len(client.runs.wait(thread, assistant, input=saying("hello"))["messages"]) == 4
    assert [run["status"] for run in client.runs.list(thread)] == ["success", "success"]
    history = client.threads.get_history(thread)
    assert [len(state["values"]["messages"]) for state in history] == [4, 3, 2, 1]
    assert client.threads.get_state(thread, checkpoint=history[1]["checkpoint"]) == history[1]
    assert client.threads.get_history(thread, before=history[1]["checkpoint"], limit=1) == [history[2]]

    client.threads.update(thread, metadata={"stars": 5})
    (found,) = client.threads.search(metadata={"graph_id": "chat", "topic": "greeting", "stars": 5})
    assert (found["thread_id"], found["status"], found["values"]) == (thread, "idle", history[0]["values"])
    client.threads.delete(thread)
    refused(NotFoundError, "no such thread", lambda: client.threads.get(thread))
    assert len(client.runs.wait(None, "chat", input=saying("hello"))["messages"]) == 2


def decides(decision: dict[str, Any], outcome: str) -> None:
    thread = new_thread()
    parts = list(stream(thread, input=saying("pay")))
    (interrupt,) = parts[-1].data["__interrupt__"]
    (action,) = interrupt["value"]["action_requests"]
    assert (action["name"], action["args"]) == ("pay", {"amount": 40})
    assert client.threads.get(thread)["status"] == "interrupted"
    assert client.runs.get(thread, parts[0].data["run_id"])["status"] == "success"
    state = client.threads.get_state(thread)
    assert (state["next"], state["tasks"][0]["interrupts"], state["interrupts"]) == (
        ["reply"],
        [interrupt],
        [interrupt],
    )
    refused(ConflictError, "waits for a decision", lambda: list(stream(thread, input=saying("hello"))))

    parts = list(stream(thread, command={"resume": {interrupt["id"]: {"decisions": [decision]}}}))
    _, call, result, reply = parts[-1].data["messages"]
    assert (call["tool_calls"][0]["args"], result["name"], reply["content"]) == ({"amount": 40}, "pay", outcome)
    assert result["status"] == ("success" if outcome == "Paid" else "error")
    assert next(part for part in parts if part.event == "messages").data[0]["id"] == reply["id"]


def stream_whole_messages() -> None:
    parts = list(client.runs.stream(new_thread(), "chat", input=saying("hello"), stream_mode="messages"))
    assert [part.event for part in parts[:2]] == ["metadata", "messages/metadata"]
    assert (parts[-1].event, parts[-1].data[0]["content"]) == ("messages/complete", "Hello there, friend")


def run_as_remote_graph() -> None:
    """The parent graph sends its whole history on each turn."""
    builder = StateGraph(MessagesState)
    builder.add_node("heddle", RemoteGraph("chat", url=sys.argv[1], api_key=sys.argv[2]))
    builder.add_edge(START, "heddle")
    parent: Any = builder.compile(checkpointer=InMemorySaver())
    config = {"configurable": {"thread_id": new_thread()}}
    for turn in range(1, 4):
        messages = parent.invoke(saying("hello"), config)["messages"]
        assert [message.content for message in messages] == ["hello", "Hello there, friend"] * turn


def cancels() -> None:
    thread = new_thread()
    parts = stream(thread, input=saying("stall"))
    run = next(parts).data["run_id"]
    next(part for part in parts if part.event == "messages")
    assert client.threads.get(thread)["status"] == "busy"
    client.runs.cancel(thread, run, wait=True)
    assert [message["type"] for message in list(parts)[-1].data["messages"]] == ["human"]
    assert client.runs.get(thread, run)["status"] == "interrupted"
    refused(UnprocessableEntityError, "memories", lambda: client.store.put_item(["a"], "b", {}))


def reconnects() -> None:
    parts = []
    for part in stream(new_thread(), input=saying("crash")):
        parts.append(part)
        if part.event == "messages" and len(parts) == 3:
            print("restart 1", flush=True)
    # The state is sent at the start, when the new server takes the run up, and at the end.
    others = [part.event for part in parts if part.event != "messages"]
    assert others == ["metadata", "values", "values", "updates", "values"], others
    assert text_of(parts) == "Back again now"

    def ask_for_restart(_: object) -> None:
        print("restart 2", flush=True)

    values = client.runs.wait(new_thread(), "chat", input=saying("crash"), on_run_created=ask_for_restart)
    assert values["messages"][-1]["content"] == "Back again now"


print("loaded", flush=True)
streams()
stream_whole_messages()
run_as_remote_graph()
decides({"type": "approve"}, "Paid")
decides({"type": "edit", "edited_action": {"name": "pay", "args": {"amount": 25}}}, "Paid")
decides({"type": "reject", "message": "too much"}, "Not paid")
print("decided", flush=True)
cancels()
reconnects()
