"""Renders a graph as a LangGraph StateGraph."""

import operator
from collections.abc import Callable
from typing import Annotated, Any, TypedDict

from langchain_core.messages import RemoveMessage
from langgraph.graph import START, StateGraph, add_messages
from langgraph.types import Overwrite, Send, interrupt

from model import MODULUS, NUMBERS, Digest, Graph, Json, Node


def union(old: list[int], new: list[int]) -> list[int]:
    return list(dict.fromkeys(old + new))


CHANNELS: Json = {
    "replace": Any,
    "append": Annotated[list, operator.add],
    "union": Annotated[list, union],
    "merge": Annotated[dict, operator.or_],
    "add": Annotated[int, operator.add],
    "messages": Annotated[list, add_messages],
}


def digest(of: Digest, state: Json) -> int:
    terms: list[int] = [state[field] if field in NUMBERS else len(state[field]) for field in of.fields]
    return (of.salt + sum(terms)) % MODULUS


def writes(node: Node, number: int, state: Json) -> Json:
    message = {"id": f"m{number % 5}", "role": ["user", "assistant"][number % 2], "content": f"c{number}"}
    removal = [RemoveMessage(id=state["chat"][0].id)] if node.removes_message and state["chat"] else []
    log = [f"{node.name}:{number}"]
    values = {
        "last": number,
        "log": Overwrite(log) if node.restarts_log else log,
        "tags": [number % 7, number % 11],
        "notes": {f"k{number % 5}": {node.name: number}},
        "total": number % MODULUS,
        "chat": [*removal, message],
    }
    chosen = {field: values[field] for field in node.writes}
    if node.counts:
        chosen[node.counts] = 1
    if node.lists:
        chosen[node.lists] = [number, 2, 2, number + 1][: 1 + number % 4]
    return chosen


def body(graph: Graph, node: Node) -> Callable[..., Json]:
    child = state_graph(node.child).compile() if node.child else None

    def run(state: Any) -> Json:
        number = digest(node.reads, state) + state.get("item", 0)
        if child:
            final = child.invoke({"last": number})
            number = final["total"] + final["last"] + len(final["log"])
        elif node.action == "approval":
            number = interrupt(f"{graph.name} {node.name} {number}")
        elif node.action == "script":
            number *= 3
        return writes(node, number, state)

    return run


def router(node: Node) -> Callable[..., list[str] | list[Send]]:
    def route(state: Any) -> list[str] | list[Send]:
        if node.lists:
            return [Send(node.otherwise[0], {"item": item}) for item in state[node.lists]]
        for case in node.cases:
            subject = state[case.subject] if isinstance(case.subject, str) else digest(case.subject, state)
            if subject % case.divisor:
                return case.to
        return node.otherwise

    return route


def state_graph(graph: Graph) -> StateGraph[Any]:
    typed_dict: Any = TypedDict  # The fields are known only at run time.
    builder = StateGraph(typed_dict("State", {name: CHANNELS[reducer] for name, reducer in graph.reducers.items()}))
    for node in graph.nodes.values():
        builder.add_node(node.name, body(graph, node))
    for name in graph.start:
        builder.add_edge(START, name)
    for sources, target in graph.joins:
        builder.add_edge(sources, target)
    joined = {source for sources, _ in graph.joins for source in sources}
    for node in graph.nodes.values():
        if node.cases or node.lists:
            builder.add_conditional_edges(node.name, router(node))
        elif node.name not in joined:
            for target in node.otherwise:
                builder.add_edge(node.name, target)
    return builder
