"""Measures search on the Cranfield collection, beside the bm25s library. docs/performance.md has the command."""

import json
import math
import re
import sys
import time
import urllib.request
from collections.abc import Callable
from pathlib import Path
from typing import Any

import bm25s  # type: ignore[import-not-found]
import Stemmer  # type: ignore[import-not-found]

SERVER, FOLDER = sys.argv[1], Path(sys.argv[2])


def call(path: str, body: object = None) -> Any:
    data = None if body is None else json.dumps(body).encode()
    with urllib.request.urlopen(f"{SERVER}/v1/knowledge/cranfield/{path}", data) as answer:
        return json.load(answer)


def records(name: str) -> list[dict[str, str]]:
    """Each record's fields by their letter: T is the title, and W the words."""
    parts = [re.split(r"^\.([TABW]) *$", record, flags=re.M) for record in (FOLDER / name).read_text().split(".I ")[1:]]
    return [{key: " ".join(text.split()) for key, text in zip(part[1::2], part[2::2], strict=True)} for part in parts]


def ndcg_at_10(rank: Callable[[str], list[int]]) -> float:
    """A document counts as relevant if it has any of the grades 1 to 4."""
    relevant: dict[int, set[int]] = {}
    for line in (FOLDER / "cranqrel").read_text().strip().splitlines():
        number, document, grade = map(int, line.split())
        relevant.setdefault(number, set()).update([document] if 1 <= grade <= 4 else [])
    scores = []
    for number, query in enumerate(records("cran.qry"), 1):
        gains = [1 / math.log2(place + 2) for place in range(10)]
        found = sum(
            gain for gain, document in zip(gains, rank(query["W"]), strict=False) if document in relevant[number]
        )
        scores.append(found / sum(gains[: len(relevant[number])]))
    return sum(scores) / len(scores)


def heddle(mode: str) -> Callable[[str], list[int]]:
    def rank(query: str) -> list[int]:
        passages = call("search", {"query": query, "limit": 15, "mode": mode})["items"]
        return list(dict.fromkeys(int(passage["source"]) for passage in passages))

    return rank


def reference(texts: list[str]) -> Callable[[str], list[int]]:
    def words(texts: list[str]) -> Any:
        return bm25s.tokenize(texts, stopwords="en", stemmer=Stemmer.Stemmer("english"), show_progress=False)

    index = bm25s.BM25()
    index.index(words(texts), show_progress=False)
    return lambda query: [int(place) + 1 for place in index.retrieve(words([query]), k=10, show_progress=False)[0][0]]


def is_embedded() -> bool:
    first = call("documents?limit=1000")
    return all(
        item["embedded"] for item in first["items"] + call(f"documents?limit=1000&after={first['next']}")["items"]
    )


documents = records("cran.all.1400")
for number, document in enumerate(documents, 1):
    if document["W"]:
        call("documents", {"source": str(number), "format": "txt", "title": document["T"], "text": document["W"]})
whole_texts = [document["T"] + " " + document["W"] for document in documents]
print(f"bm25s {ndcg_at_10(reference(whole_texts)):.4f}")
print(f"keywords {ndcg_at_10(heddle('keywords')):.4f}", flush=True)
while not is_embedded():
    time.sleep(2)
for mode in ["vectors", "hybrid"]:
    print(f"{mode} {ndcg_at_10(heddle(mode)):.4f}")
