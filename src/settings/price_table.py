"""Writes price_table.json: the current models whose price in the genai-prices package is not in the older crate."""

import dataclasses
import json
import subprocess
from decimal import Decimal
from pathlib import Path
from typing import Any

from genai_prices import types
from genai_prices.data import providers

JsonObject = dict[str, Any]

OUTPUT_PATH = Path(__file__).with_suffix(".json")
MODEL_PREFIXES = {
    "anthropic": ("claude",),
    "google": ("gemini-3", "gemini-4", "gemini-helium"),
    "openai": ("gpt-5", "gpt-6"),
}
# Models for other modalities, and restricted editions.
EXCLUDED_NAME_PARTS = ("live", "transcribe", "image", "tts", "healthcare", "-law")
PRICE_KEYS = ("input_mtok", "cache_write_mtok", "cache_read_mtok", "output_mtok", "web_searches_kcount")


def read_crate_models() -> dict[tuple[str, str], JsonObject]:
    """Returns the models of the crate version in Cargo.lock, by provider id and model id."""
    command = ["cargo", "metadata", "--locked", "--format-version=1", "--filter-platform=host-tuple"]
    packages = json.loads(subprocess.check_output(command, cwd=OUTPUT_PATH.parent))["packages"]
    manifest_path = next(Path(package["manifest_path"]) for package in packages if package["name"] == "genai-prices")
    table = json.loads((manifest_path.parent / "data/prices.json").read_bytes())
    return {(provider["id"], model["id"]): model for provider in table for model in provider["models"]}


def encode_amount(amount: Decimal | types.TieredPrices) -> float | JsonObject:
    if isinstance(amount, types.TieredPrices):
        tiers = [{"start": tier.start, "price": encode_amount(tier.price)} for tier in amount.tiers]
        return {"base": encode_amount(amount.base), "tiers": tiers}
    return int(amount) if amount == int(amount) else float(amount)


def encode_prices(prices: types.ModelPrice) -> JsonObject:
    return {key: encode_amount(amount) for key in PRICE_KEYS if (amount := getattr(prices, key, None)) is not None}


def encode_constraint(constraint: types.StartDateConstraint | types.TimeOfDateConstraint | None) -> JsonObject:
    if isinstance(constraint, types.TimeOfDateConstraint):
        raise ValueError(f"only a start date can be encoded as a constraint, got {constraint}")
    return {"constraint": {"start_date": constraint.start_date.isoformat()}} if constraint else {}


def encode_match(clause: types.MatchLogic) -> JsonObject:
    if isinstance(clause, types.ClauseOr):
        return {"or": [encode_match(inner) for inner in clause.or_]}
    if isinstance(clause, types.ClauseAnd):
        return {"and": [encode_match(inner) for inner in clause.and_]}
    return dataclasses.asdict(clause)


def encode_model(model: types.ModelInfo) -> JsonObject:
    entry: JsonObject = {"id": model.id, "match": encode_match(model.match)}
    if isinstance(model.prices, list):
        entry["prices"] = [
            {**encode_constraint(period.constraint), "prices": encode_prices(period.prices)} for period in model.prices
        ]
    else:
        entry["prices"] = encode_prices(model.prices)
    # `processing` selects the batch APIs, which Heddle does not call.
    variants = [
        {"when": variant.when, "prices": prices, **encode_constraint(variant.constraint)}
        for variant in model.price_variants or []
        if "processing" not in variant.when and (prices := encode_prices(variant.prices))
    ]
    if variants:
        entry["price_variants"] = variants
    return entry


def get_latest_prices(entry: JsonObject) -> JsonObject:
    prices = entry["prices"][-1]["prices"] if isinstance(entry["prices"], list) else entry["prices"]
    return {key: prices[key] for key in PRICE_KEYS if key in prices}


def list_changed_models(provider: types.Provider, crate_models: dict[tuple[str, str], JsonObject]) -> list[JsonObject]:
    entries = []
    for model in provider.models:
        is_excluded = any(part in model.id for part in EXCLUDED_NAME_PARTS)
        if is_excluded or not model.id.startswith(MODEL_PREFIXES[provider.id]):
            continue
        entry = encode_model(model)
        crate_entry = crate_models.get((provider.id, model.id))
        if crate_entry and get_latest_prices(crate_entry) == get_latest_prices(entry):
            continue
        # This table is searched before the crate's, so an entry must match no other model.
        for other in provider.models:
            if other is not model and model.match.is_match(other.id):
                raise ValueError(f"the entry of {model.id} would also price {other.id}")
        entries.append(entry)
    return entries


def format_provider(provider: types.Provider, entries: list[JsonObject]) -> str:
    """Writes one model on each line, so that a diff shows which models changed."""
    models = ",\n".join(json.dumps(entry, separators=(",", ":")) for entry in entries)
    header = f'"id":{json.dumps(provider.id)},"name":{json.dumps(provider.name)},"api_pattern":"unused"'
    return f'{{{header},"models":[\n{models}\n]}}'


def main() -> None:
    crate_models = read_crate_models()
    sections = [
        format_provider(provider, list_changed_models(provider, crate_models))
        for provider in providers
        if provider.id in MODEL_PREFIXES
    ]
    OUTPUT_PATH.write_text("[\n" + ",\n".join(sections) + "\n]\n", encoding="utf-8")


if __name__ == "__main__":
    main()
