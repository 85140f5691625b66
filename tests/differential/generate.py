"""Builds a random graph from a seed, out of nested shapes on which the two engines should agree."""

from dataclasses import dataclass
from enum import Enum, auto
from random import Random

from model import MODULUS, SHARED, Action, Case, Digest, Graph, Json, Node, Trial

# How deep child workflows nest.
GENERATIONS = 2


class Company(Enum):
    """Who else may run in a node's step. Overwrites and removals are safe for only one node of a step."""

    ALONE = auto()
    LEADER = auto()
    FOLLOWER = auto()

    def among(self, count: int) -> list["Company"]:
        if count == 1:
            return [self]
        return [Company.FOLLOWER if self is Company.FOLLOWER else Company.LEADER] + [Company.FOLLOWER] * (count - 1)


@dataclass(frozen=True)
class Place:
    depth: int
    company: Company = Company.ALONE
    looping: bool = False
    # A list edge never fires if one of its branches ends early, so no branch that is joined may.
    joined: bool = False


@dataclass
class Shape:
    """Some nodes, with the ones that start them and the one whose `otherwise` leads on."""

    entries: list[str]
    exit: Node


class Builder:
    def __init__(self, random: Random, name: str, features: set[str], generations: int) -> None:
        self.random = random
        self.graph = Graph(name)
        self.features = features
        self.generations = generations

    def build(self, depth: int) -> Graph:
        self.graph.start = self.sequence(Place(depth)).entries
        return self.graph

    def chance(self, probability: float, feature: str) -> bool:
        happens = self.random.random() < probability
        if happens:
            self.features.add(feature)
        return happens

    def some(self, names: list[str]) -> list[str]:
        return self.random.sample(names, self.random.randint(1, len(names)))

    def digest(self) -> Digest:
        return Digest(tuple(self.some(list(SHARED))), self.random.randrange(MODULUS))

    def private_field(self, stem: str, reducer: str) -> str:
        name = f"{stem}{len(self.graph.reducers)}"
        self.graph.reducers[name] = reducer
        return name

    def node(self, company: Company, name: str | None = None) -> Node:
        # The letter makes the order of names unrelated to the order of edges.
        name = name or f"{self.random.choice('ABNabn')}{len(self.graph.nodes)}"
        leads = company is not Company.FOLLOWER
        writes = [field for field in SHARED if field == "log" or self.random.random() < 0.4]
        if "last" in writes and not leads:
            writes.remove("last")
        self.features.update(f"reducer {SHARED[field]}" for field in writes)
        actions: list[Action] = ["none", "script", "approval", "child"]
        action = self.random.choices(actions, [30, 3, 3, self.generations])[0]
        node = self.graph.nodes[name] = Node(name, self.digest(), writes, action)
        if action != "none":
            self.features.add(action)
        if action == "child":
            node.child = Builder(self.random, f"{self.graph.name}-{name}", self.features, self.generations - 1).build(0)
        node.removes_message = leads and "chat" in writes and self.chance(0.4, "message removal")
        node.restarts_log = company is Company.ALONE and self.chance(0.03, "write past a reducer")
        return node

    def shape(self, place: Place) -> Shape:
        leaves = [self.single, self.single, self.layers, self.fan_out]
        nests = [self.sequence, self.fork, self.fork, self.choice, self.loop, self.loop, self.supervisor]
        if place.depth == 0 or self.random.random() < 0.3:
            return self.random.choice(leaves)(place)
        return self.random.choice(nests)(Place(place.depth - 1, place.company, place.looping, place.joined))

    def plain_exit(self, shape: Shape, company: Company) -> Shape:
        """Makes a shape end in a node that runs exactly once for each pass through it."""
        if not shape.exit.cases and not shape.exit.for_each:
            return shape
        node = self.node(company)
        shape.exit.otherwise = [node.name]
        return Shape(shape.entries, node)

    def single(self, place: Place) -> Shape:
        node = self.node(place.company)
        return Shape([node.name], node)

    def sequence(self, place: Place) -> Shape:
        first, second = self.shape(place), self.shape(place)
        first.exit.otherwise = second.entries
        return Shape(first.entries, second.exit)

    def layers(self, place: Place) -> Shape:
        """Rows of parallel nodes, each of which routes to some of the next row."""
        self.features.add("layers with routes")
        widths = [self.random.randint(1, 3) for _ in range(self.random.randint(1, 3))] + [1]
        rows = [[self.node(company) for company in place.company.among(width)] for width in widths]
        for row, below in zip(rows, rows[1:], strict=False):
            names = [node.name for node in below]
            for node in row:
                node.otherwise = self.some(names)
                for _ in range(self.random.randint(0, 2)):
                    ends = not place.joined and self.chance(0.05, "route to the end")
                    node.cases.append(Case(self.digest(), 2, [] if ends else self.some(names)))
            self.random.choice(row).otherwise = names
        return Shape([node.name for node in rows[0]], rows[-1][0])

    def fan_out(self, place: Place) -> Shape:
        self.features.add("for_each")
        source = self.node(place.company)
        # LangGraph applies Sends after all other writes, in their senders' order. The name puts Heddle's there too.
        worker = self.node(Company.FOLLOWER, f"z{source.name}")
        source.lists = worker.for_each = self.private_field("items", "replace")
        # A Send's payload is made a step early, so an item reads nothing else.
        worker.reads = Digest((), worker.reads.salt)
        # Heddle refuses at load two nodes that are sure to conflict, so conflicts are made between items.
        # Nothing may run beside them: Heddle would see a sibling's approval through before it failed the run.
        alone = place.company is Company.ALONE and self.generations == GENERATIONS
        if alone and self.chance(0.03, "overwrite that may conflict"):
            worker.writes.append("last")
        source.otherwise = [worker.name]
        return Shape([source.name], worker)

    def branches(self, place: Place, target: Node) -> list[str]:
        """Builds parallel branches of any lengths that meet at the target, and returns their entries."""
        entries, exits = [], []
        for company in place.company.among(self.random.randint(2, 3)):
            branch = self.shape(Place(place.depth, company, place.looping, joined=True))
            if branch.exit.cases:
                branch = self.plain_exit(branch, company)
            branch.exit.otherwise = [target.name]
            entries += branch.entries
            exits.append(branch.exit.name)
        self.graph.joins.append((exits, target.name))
        return entries

    def fork(self, place: Place) -> Shape:
        self.features.add("join in a loop" if place.looping else "join")
        join = self.node(place.company)
        return Shape(self.branches(place, join), join)

    def choice(self, place: Place) -> Shape:
        self.features.add("untaken branch")
        router, meeting = self.node(place.company), self.node(place.company)
        one, other = self.shape(place), self.shape(place)
        router.cases, router.otherwise = [Case(self.digest(), 2, one.entries)], other.entries
        one.exit.otherwise = other.exit.otherwise = [meeting.name]
        return Shape([router.name], meeting)

    def repeat(self, node: Node, entries: list[str], place: Place) -> None:
        self.features.add("nested loop" if place.looping else "loop")
        node.counts = self.private_field("laps", "add")
        node.cases = [Case(node.counts, self.random.randint(2, 3), entries)]

    def loop(self, place: Place) -> Shape:
        body = self.plain_exit(self.shape(Place(place.depth, place.company, True, place.joined)), place.company)
        self.repeat(body.exit, body.entries, place)
        return body

    def supervisor(self, place: Place) -> Shape:
        self.features.add("supervisor")
        head = self.node(place.company)
        self.repeat(head, self.branches(Place(place.depth, place.company, True), head), place)
        return Shape([head.name], head)


def generate(seed: int) -> Trial:
    random = Random(seed)
    features: set[str] = set()
    builder = Builder(random, f"g{seed}", features, GENERATIONS)
    graph = builder.build(random.choice([1, 1, 2, 2, 3]))
    inputs: list[Json] = [{"last": random.randrange(MODULUS), "log": ["first"]}]
    if builder.chance(0.3, "second run"):
        inputs.append({"log": ["second"], "total": 5, "chat": [{"id": "m1", "role": "user", "content": "again"}]})
    return Trial(seed, graph, inputs, random.random() < 0.5, features)
