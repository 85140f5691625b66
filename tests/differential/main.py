"""Runs seeded random graphs on Heddle and on LangGraph, and compares what comes of them."""

import argparse
import json
import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict
from functools import partial
from pathlib import Path

from as_heddle import workflows
from generate import generate
from model import Outcome, Trial
from run_heddle import run_on_heddle, serve
from run_langgraph import run_on_langgraph


def report(trial: Trial, heddle: list[Outcome], langgraph: list[Outcome]) -> None:
    print(f"MISMATCH at seed {trial.seed}. To repeat it: scripts/differential 1 {trial.seed}")
    for workflow in workflows(trial.graph):
        print("  workflow: ", json.dumps(workflow))
    print("  inputs:   ", json.dumps(trial.inputs))
    print("  Heddle:   ", json.dumps([asdict(each) for each in heddle], sort_keys=True))
    print("  LangGraph:", json.dumps([asdict(each) for each in langgraph], sort_keys=True), flush=True)


def observed(outcomes: list[Outcome]) -> set[str]:
    """The features that only running a graph reveals."""
    features = {f"ended in {each.error}" for each in outcomes if each.error}
    if any(len(questions) > 1 for each in outcomes for questions in each.pauses):
        features.add("parallel approvals")
    return features


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary", type=Path)
    parser.add_argument("count", type=int)
    parser.add_argument("first_seed", type=int)
    arguments = parser.parse_args()
    if arguments.count < 1:
        parser.error("count must be at least 1")

    trials = [generate(arguments.first_seed + offset) for offset in range(arguments.count)]
    features: Counter[str] = Counter()
    failed = 0
    with serve(arguments.binary.resolve(), trials) as url, ThreadPoolExecutor(4) as pool:
        for trial, heddle in zip(trials, pool.map(partial(run_on_heddle, url), trials), strict=True):
            langgraph = run_on_langgraph(trial)
            features.update(trial.features | observed(langgraph))
            if heddle != langgraph:
                failed += 1
                report(trial, heddle, langgraph)

    print("Graphs with each feature:")
    for feature, count in sorted(features.items()):
        print(f"{count:7}  {feature}")
    print(f"{len(trials) - failed} passed, {failed} failed")
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
