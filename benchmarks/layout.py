"""What a JSON layout does to the accuracy of extraction, and to the number of steps. Nothing here is timed.

The records are model-written: templates, filled with seeded values.
"""

import argparse
import json
import random
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from logitry import LLM, SamplingParams
from logitry.constraints.compiler import ConstraintCompiler
from logitry.constraints.schema import embedded
from logitry.models import open_checkpoint
from logitry.text.tokenizers.tokenizer import Tokenizer

from . import report
from .workloads import MODEL

MODELS = [MODEL, "ibm-granite/granite-4.0-350m"]
LAYOUTS: dict[str, Callable[[Any], dict[str, Any]]] = {
    "default": lambda schema: {"guided_json": schema},
    "no final line break": lambda schema: {"guided_grammar": embedded("start", schema, True, None, "schema")},
    "indented if it likes": lambda schema: {"guided_json": schema, "guided_whitespace_pattern": r"( |\n {0,8})?"},
}
CHATS_PER_KIND, COMPLETIONS = 10, 32

SHOPS = ["Corner Market", "Blue Door Cafe", "Hill Hardware", "Page One Books", "Green Basket", "Harbor Deli"]
GOODS = ["coffee", "bread", "soap", "batteries", "notebook", "cheese", "candles", "rice"]
NAMES = ["Ana Costa", "Tom Berg", "Mei Lin", "Omar Haddad", "Ines Duarte", "Raj Patel", "Eva Novak"]
CITIES = ["Lisbon", "Oslo", "Toronto", "Nairobi", "Osaka", "Lima"]

Record = tuple[str, dict[str, Any]]  # a text, and what it says


def receipt(rng: random.Random) -> Record:
    shop, date = rng.choice(SHOPS), f"2024-{rng.randint(1, 12):02}-{rng.randint(1, 28):02}"
    cents = {name: rng.randint(3, 90) * rng.choice([25, 49, 100]) for name in rng.sample(GOODS, 3)}
    lines = "\n".join(f"{name} {price / 100:.2f}" for name, price in cents.items())
    total = sum(cents.values()) / 100
    label = rng.choice(["TOTAL ", "Total: $", "Amount due "])
    return f"{shop}\n{date}\n{lines}\n{label}{total:.2f}", {"store": shop, "date": date, "total": total}


def invoice(rng: random.Random) -> Record:
    name, number, total = rng.choice(NAMES), rng.randint(1000, 9999), rng.randint(2, 60) * rng.choice([5, 50, 500])
    forms = [
        f"Invoice {number} for {name}. Please pay ${total:,} within 30 days.",
        f"{name} owes {total} euros on invoice no. {number}.",
        f"INVOICE #{number}\nBill to: {name}\nTotal: {total:,}.00",
    ]
    return rng.choice(forms), {"customer": name, "invoice_number": number, "total": float(total)}


def order(rng: random.Random) -> Record:
    name, city = rng.choice(NAMES), rng.choice(CITIES)
    items = [{"product": product, "quantity": rng.randint(2, 30)} for product in rng.sample(GOODS, 2)]
    wanted = " and ".join(f"{item['quantity']} x {item['product']}" for item in items)
    forms = [f"{name} from {city} ordered {wanted}.", f"Please send {wanted} to {city}. Thanks, {name}"]
    return rng.choice(forms), {"customer": name, "city": city, "items": items}


def bill(rng: random.Random) -> Record:
    """A plain prompt with a round sum, to which a model is tempted to add a 0."""
    shop, total = rng.choice(SHOPS), rng.choice([25, 40, 100, 250, 1200, 2500, 25000])
    amount = format(total, rng.choice([".2f", ",", ""]))
    text = rng.choice([f"Paid ${amount} at {shop}.", f"{shop}\nTOTAL {amount}"])
    prompts = [f"{text}\nJSON:\n", f"Receipt: {text}\nAs JSON: ", f"{text}\n```json\n", f"Extract the total: {text}\n"]
    return rng.choice(prompts), rng.choice([{"store": shop, "total": float(total)}, {"total": total}])


def schema_of(value: Any) -> dict[str, Any]:
    if isinstance(value, dict):
        properties = {key: schema_of(each) for key, each in value.items()}
        return {"type": "object", "properties": properties, "required": list(value)}
    if isinstance(value, list):
        return {"type": "array", "items": schema_of(value[0])}
    return {"type": {str: "string", int: "integer", float: "number"}[type(value)]}


def fields(value: Any, path: tuple[Any, ...] = ()) -> Iterator[tuple[tuple[Any, ...], Any]]:
    """Each scalar with its place. Case does not count."""
    if isinstance(value, dict | list):
        for key, each in value.items() if isinstance(value, dict) else enumerate(value):
            yield from fields(each, (*path, key))
    else:
        yield path, value.lower() if isinstance(value, str) else value


def chosen_tokens(compiler: ConstraintCompiler, params: SamplingParams, tokens: list[int]) -> int:
    """Those that the grammar does not force, each of which costs a step."""
    constraint = compiler.compile(params, 1)
    matcher = constraint.start() if constraint else None
    assert matcher is not None
    count = 0
    for token in tokens:
        count += matcher.forced_tokens()[:1] != [token]
        matcher.advance(token)
    return count


def measure(model: str, threads: int | None) -> Iterator[list[object]]:
    rng, compiler = random.Random(0), ConstraintCompiler(Tokenizer(open_checkpoint(model)))
    chats = [kind(rng) for kind in (receipt, invoice, order) for _ in range(CHATS_PER_KIND)]
    bills = [bill(rng) for _ in range(COMPLETIONS)]
    truths = [truth for _, truth in chats + bills]
    wanted = [set(fields(truth)) for truth in truths]
    with LLM(model, threads=threads, kv_cache_tokens=16384) as llm:
        asks = [f"{text}\n\nExtract the {', '.join(truth)} as JSON." for text, truth in chats]
        prompts = [llm.render_chat([{"role": "user", "content": ask}]) for ask in asks]
        prompts += [llm.tokenize(text) for text, _ in bills]
        for name, layout in LAYOUTS.items():
            params = [SamplingParams(**layout(schema_of(truth)), max_tokens=120) for truth in truths]
            outputs = [result.outputs[0] for result in llm.generate(prompts, params, progress=False)]
            values = [json.loads(output.text) if output.finish_reason == "stop" else {} for output in outputs]
            right = [found & set(fields(value)) for found, value in zip(wanted, values, strict=True)]
            totals = [sum(path == ("total",) for each in sets for path, _ in each) for sets in (right, wanted)]
            tokens = [output.token_ids for output in outputs]
            yield [
                model.partition("/")[2],
                name,
                f"{sum(map(len, right))} of {sum(map(len, wanted))}",
                f"{totals[0]} of {totals[1]}",
                sum(map(len, tokens)),
                sum(map(partial(chosen_tokens, compiler), params, tokens)),
            ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", default=MODELS)
    parser.add_argument("--threads", type=int)
    arguments = parser.parse_args()
    rows = [row for model in arguments.models for row in measure(model, arguments.threads)]
    header = ["Model", "Layout", "Right fields", "Right totals", "Tokens", "Not forced"]
    report.save("layout", report.table(header, rows), rows)


if __name__ == "__main__":
    main()
