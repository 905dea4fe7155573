"""Pair turns with lead-ins that suit them. The kinds follow from each corpus's intents."""

import random
import re
from collections import defaultdict
from pathlib import Path

from duplexlm.train.exchanges import FITTED, Exchange
from training.mini import wording
from training.pack import read_rows, split_of

# Of CLINC's intents. The first that matches counts, and its small talk is left out.
_INTENTS = {
    "sum": "calculator|measurement_conversion",
    "fact": "translate|definition|fun_fact|spelling|calories|nutrition_info|plug_type|timezone",
    "advice": ".*_suggestion|recipe|ingredient.*|improve_credit_score|oil_change_how|jump_start|"
    "tire_change|cook_time|food_last",
    "action": "transfer|timer|alarm|pay_bill|book_.*|.*_update|restaurant_reservation|"
    "cancel_reservation|freeze_account|schedule_.*|make_call|text|order|order_checks|play_music|"
    "next_song|uber|car_rental|share_location|update_playlist|pto_request",
    "status": ".*_status|.*balance|transactions|spending_history|credit_score|credit_limit|"
    "bill_due|weather|traffic|calendar|todo_list|shopping_list|meeting_schedule|how_busy|payday|"
    "exchange_rate|confirm_reservation|pto_used|tire_pressure|min_payment|travel_alert",
}
_ASKS = re.compile(r"\?|\b(please|want|need|like to|looking|find|book|what|how|can you)\b", re.I)


def turns_by_kind(pack: Path, statements: list[str], split: str) -> dict[str, list[str]]:
    turns = defaultdict(list)
    for row in read_rows(pack / "text/queries_clinc.jsonl.gz"):
        kinds = (kind for kind, names in _INTENTS.items() if re.fullmatch(names, row["intent"]))
        if kind := next(kinds, None):
            turns[kind].append(row["text"])
    for kind, name in (("sum", "gsm8k"), ("fact", "nq_open"), ("fact", "disfl_qa")):
        turns[kind] += [row["text"] for row in read_rows(pack / f"text/queries_{name}.jsonl.gz")]
    rng = random.Random(0)
    turns["sum"] += [s.format(*rng.choices(range(2, 300), k=2)) for s in wording.SUMS * 50]
    turns["statement"] = [text for text in statements if not _ASKS.search(text)]
    return {k: [t for t in texts if split_of(t.casefold()) == split] for k, texts in turns.items()}


def compose_lead_ins(pack: Path, statements: list[str], count: int) -> list[Exchange]:
    rng, turns, made = random.Random(0), turns_by_kind(pack, statements, "train"), []
    for kind in rng.choices(list(turns), k=count):
        opening = rng.choice(wording.PREAMBLES) * (rng.random() < 0.15)
        user, said = f"{opening} {rng.choice(turns[kind])}".strip(), wording.FITTED_LEAD_INS[kind]
        made.append(Exchange(kind=FITTED, user=user, agent=rng.choice(said)))
    return made
