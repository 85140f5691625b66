"""A graph in a form that belongs to neither engine, and what running one yields."""

from dataclasses import dataclass, field
from typing import Any, Literal

Json = dict[str, Any]
Action = Literal["none", "script", "approval", "child"]

# The fields that every graph has, with their reducers.
SHARED = {"last": "replace", "log": "append", "tags": "union", "notes": "merge", "total": "add", "chat": "messages"}
NUMBERS = ("last", "total")
MODULUS = 97
MAX_STEPS = 10_000


@dataclass(frozen=True)
class Digest:
    """A number made from the state: the salt plus the fields' values or lengths, modulo MODULUS."""

    fields: tuple[str, ...]
    salt: int


@dataclass(frozen=True)
class Case:
    """A route that is taken unless the divisor divides the subject, which is a digest or a lap counter's name."""

    subject: Digest | str
    divisor: int
    to: list[str]


@dataclass
class Node:
    """Hands its digest plus its item to its action, and derives all its writes from the number that comes back."""

    name: str
    reads: Digest
    writes: list[str]
    action: Action = "none"
    child: "Graph | None" = None
    removes_message: bool = False
    restarts_log: bool = False
    counts: str | None = None
    lists: str | None = None
    for_each: str | None = None
    cases: list[Case] = field(default_factory=list)
    otherwise: list[str] = field(default_factory=list)


@dataclass
class Graph:
    name: str
    start: list[str] = field(default_factory=list)
    nodes: dict[str, Node] = field(default_factory=dict)
    reducers: dict[str, str] = field(default_factory=SHARED.copy)
    # The edges that LangGraph must be told are joins: sources, then target. Heddle has to work them out.
    joins: list[tuple[list[str], str]] = field(default_factory=list)


@dataclass
class Trial:
    """A graph, and how to drive it: one run for each input, all on one thread."""

    seed: int
    graph: Graph
    inputs: list[Json]
    answers_singly: bool
    features: set[str]

    def answers(self, questions: list[str]) -> dict[str, int]:
        chosen = [min(questions)] if self.answers_singly else questions
        return {question: sum(question.encode()) % MODULUS for question in chosen}


@dataclass
class Outcome:
    """The questions that were open at each pause of a run, and then its final state or its error."""

    pauses: list[list[str]] = field(default_factory=list)
    state: Json | None = None
    error: str | None = None
