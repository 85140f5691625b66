"""Renders a graph as Heddle workflows."""

from model import MAX_STEPS, MODULUS, NUMBERS, SHARED, Case, Digest, Graph, Json, Node


def digest(of: Digest) -> str:
    terms = [f"state.{field}" if field in NUMBERS else f"(state.{field} | length)" for field in of.fields]
    return f"({' + '.join([str(of.salt), *terms])}) % {MODULUS}"


def template(expression: str) -> str:
    return "{{ " + expression + " }}"


def script(node: Node) -> str:
    terms = [f"state.{f}" if f in NUMBERS else f"Object.keys(state.{f}).length" for f in node.reads.fields]
    total = " + ".join([str(node.reads.salt), *terms])
    return f"return 3 * (({total}) % {MODULUS} + {'item' if node.for_each else 0});"


def action(graph: Graph, node: Node) -> tuple[Json, str]:
    """The keys of a node's action, and an expression for the number that it yields."""
    given = f"({digest(node.reads)} + {'item' if node.for_each else 0})"
    if node.child:
        keys = {"workflow": node.child.name, "input": {"last": template(given)}}
        return keys, "(result.total + result.last + (result.log | length))"
    if node.action == "approval":
        title = f"{graph.name} {node.name} {template(given)}"
        return {"approval": {"title": title, "form": {"type": "integer"}}}, "result.value"
    if node.action == "script":
        return {"script": script(node)}, "result"
    return {}, given


def writes(node: Node, number: str) -> Json:
    message = f"{{'id': 'm' ~ {number} % 5, 'role': ['user', 'assistant'][{number} % 2], 'content': 'c' ~ {number}}}"
    removal = "([{'remove': state.chat[0].id}] if state.chat else []) + " if node.removes_message else ""
    values: Json = {
        "last": template(number),
        "log": [f"{node.name}:{template(number)}"],
        "tags": [template(f"{number} % 7"), template(f"{number} % 11")],
        "notes": template(f"{{'k' ~ {number} % 5: {{'{node.name}': {number}}}}}"),
        "total": template(f"{number} % {MODULUS}"),
        "chat": template(f"{removal}[{message}]"),
    }
    chosen = {field: values[field] for field in node.writes}
    if node.counts:
        chosen[node.counts] = 1
    if node.lists:
        chosen[node.lists] = template(f"[{number}, 2, 2, {number} + 1][:1 + {number} % 4]")
    return {"replace": {"log": chosen.pop("log")}, "set": chosen} if node.restarts_log else {"set": chosen}


def route(case: Case) -> Json:
    subject = f"state.{case.subject}" if isinstance(case.subject, str) else digest(case.subject)
    return {"when": f"{subject} % {case.divisor} != 0", "to": case.to or "end"}


def render_node(graph: Graph, node: Node) -> Json:
    keys, number = action(graph, node)
    keys |= writes(node, number)
    if node.for_each:
        keys["for_each"] = template(f"state.{node.for_each}")
    if node.cases:
        keys["next"] = [*map(route, node.cases), {"to": node.otherwise or "end"}]
    elif node.otherwise:
        keys["next"] = node.otherwise
    return keys


def render_field(name: str, reducer: str) -> Json:
    keys: Json = {"reducer": reducer, "keep": True}
    if name in SHARED:
        keys["input"] = "optional"
    if reducer in ("add", "merge"):
        keys["default"] = 0 if reducer == "add" else {}
    return keys


def workflows(graph: Graph) -> list[Json]:
    """The graph's workflow, and then those of its descendants."""
    workflow = {
        "format": 1,
        "name": graph.name,
        "state": {name: render_field(name, reducer) for name, reducer in graph.reducers.items()},
        "start": graph.start,
        "limits": {"max_steps": MAX_STEPS},
        # Heddle applies a step's writes in this order, and LangGraph in the order of names.
        "nodes": {name: render_node(graph, graph.nodes[name]) for name in sorted(graph.nodes)},
    }
    return [workflow, *(each for node in graph.nodes.values() if node.child for each in workflows(node.child))]
