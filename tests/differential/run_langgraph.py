"""Runs a trial on LangGraph, in this process."""

from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.errors import InvalidUpdateError
from langgraph.types import Command

from as_langgraph import state_graph
from model import MAX_STEPS, Outcome, Trial

CONFIG: RunnableConfig = {"configurable": {"thread_id": "thread"}, "recursion_limit": MAX_STEPS}
ROLES = {"human": "user", "ai": "assistant"}


def run_on_langgraph(trial: Trial) -> list[Outcome]:
    graph = state_graph(trial.graph).compile(checkpointer=InMemorySaver())
    outcomes = []
    for given in trial.inputs:
        outcome = Outcome()
        outcomes.append(outcome)
        try:
            state: Any = graph.invoke(given, CONFIG)
            while interrupts := state.get("__interrupt__"):
                outcome.pauses.append(sorted(each.value for each in interrupts))
                answers = trial.answers(outcome.pauses[-1])
                resume = {each.id: answers[each.value] for each in interrupts if each.value in answers}
                state = graph.invoke(Command(resume=resume), CONFIG)
        except InvalidUpdateError:
            outcome.error = "write_conflict"
            break
        outcome.state = {field: state.get(field) for field in trial.graph.reducers}
        outcome.state["chat"] = [[each.id, ROLES[each.type], each.content] for each in state["chat"]]
    return outcomes
