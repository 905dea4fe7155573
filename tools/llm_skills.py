"""Fit the layer that proposes a built-in skill from a sentence's embedding.

    python -m tools.llm_skills PACK

It learns from half of CLINC150 and of SLURP's labelled part, from NQ-open, CCPE and the short
answers in SGD, from speechocean762's everyday statements, and from llm_skills.json, which is
model-written. A model also mapped their intents to skills.
The other halves and the bench's prompts are kept for `tools.llm_cases`.
"""

import gzip
import json
import random
import sys
import zlib
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from safetensors.torch import save

from duplexlm._files import atomic
from duplexlm.bench.answers.prompts import read_prompts
from duplexlm.llm.embedded.meaning import Meanings
from duplexlm.llm.embedded.skills import FORMAT_VERSION, SKILLS, WEIGHTS
from duplexlm.model.bert import plain
from training.pack import speech_rows

# Intents that fit several skills, or none, are left out.
_INTENTS = {
    "clock": "time",
    "date": "date",
    "timer": "timer",
    "math": "calculator qa_maths",
    "weather": "weather weather_query",
    "news": "news_query qa_stock",
    "live": """traffic balance order_status flight_status exchange_rate current_location calendar
        how_busy find_phone travel_alert payday application_status transactions rewards_balance
        spending_history credit_score bill_due bill_balance todo_list shopping_list what_song
        meeting_schedule restaurant_reviews restaurant_suggestion pto_balance gas tire_pressure
        confirm_reservation accept_reservations alarm_query calendar_query email_query lists_query
        music_query qa_currency recommendation_events recommendation_locations social_query
        takeaway_query transport_query transport_traffic""",
    "action": """order make_call text book_flight uber play_music smart_home alarm transfer
        restaurant_reservation book_hotel shopping_list_update todo_list_update reminder_update
        calendar_update schedule_meeting pay_bill next_song update_playlist cancel_reservation
        car_rental share_location freeze_account order_checks change_volume sync_device alarm_set
        alarm_remove calendar_set calendar_remove email_sendemail iot_cleaning iot_coffee
        iot_hue_lightchange iot_hue_lightdim iot_hue_lightoff iot_hue_lighton iot_hue_lightup
        lists_createoradd lists_remove play_audiobook play_podcasts play_radio social_post
        takeaway_order transport_taxi transport_ticket""",
    "chat": """translate definition meaning_of_life improve_credit_score fun_fact where_are_you_from
        what_can_i_ask_you maybe oil_change_how who_made_you yes travel_suggestion nutrition_info
        thank_you food_last cook_time ingredient_substitution calories do_you_have_pets plug_type
        tire_change ingredients_list measurement_conversion goodbye spelling greeting vaccines
        what_is_your_name what_are_your_hobbies are_you_a_bot tell_joke how_old_are_you jump_start
        meal_suggestion recipe cooking_recipe general_joke qa_definition qa_factoid""",
}
_SKILL_OF = {intent: skill for skill, intents in _INTENTS.items() for intent in intents.split()}
_WEIGHT_OF_WRITTEN, _DECAY = 4.0, 1e-5
Example = tuple[str, str]  # a sentence and its skill


def rows(pack: Path, name: str) -> list[dict[str, Any]]:
    with gzip.open(pack / f"text/{name}.jsonl.gz") as lines:
        return list(map(json.loads, lines))


def queries(pack: Path, name: str, held_out: bool) -> list[Example]:
    bench = {plain(prompt.text) for prompt in read_prompts().values()}
    return [
        (row["text"], skill)
        for row in rows(pack, f"queries_{name}")
        if (skill := "chat" if name == "nq_open" else _SKILL_OF.get(row.get("intent", "")))
        and zlib.crc32(plain(row["text"]).encode()) % 2 == held_out
        and plain(row["text"]) not in bench
    ]


def examples(pack: Path) -> tuple[list[Example], list[Example]]:
    """Those that people wrote, and the model-written ones."""
    found = [each for name in ("clinc", "slurp", "nq_open") for each in queries(pack, name, False)]
    for name, most_words in (("ccpe", 20), ("sgd", 4)):
        turns = {
            turn["text"]
            for dialogue in rows(pack, f"dialogues_{name}")
            for turn in dialogue["turns"]
            if turn["speaker"] == "user" and len(turn["text"].split()) <= most_words
            if "?" not in turn["text"] and not turn["text"].lower().startswith("no")
        }
        found += [(text, "chat") for text in random.Random(0).sample(sorted(turns), 400)]
    spoken = {row["text"].capitalize() + "." for row in speech_rows(pack, "train") if row["text"]}
    found += [(text, "chat") for text in sorted(spoken)]
    written = json.loads(Path(__file__).with_suffix(".json").read_bytes())
    return found, [(text, skill) for skill, texts in written.items() for text in texts]


def fit(x: torch.Tensor, skills: list[str], weights: torch.Tensor) -> torch.nn.Linear:
    """Logistic regression, in which a rare skill counts for more than its share."""
    y, layer = (
        torch.tensor(list(map(SKILLS.index, skills))),
        torch.nn.Linear(x.shape[1], len(SKILLS)),
    )
    weights = weights / y.bincount(weights)[y].sqrt()
    for parameter in layer.parameters():
        torch.nn.init.zeros_(parameter)
    optimiser = torch.optim.LBFGS(layer.parameters(), max_iter=200, line_search_fn="strong_wolfe")

    def loss() -> torch.Tensor:
        optimiser.zero_grad()
        value = F.cross_entropy(layer(x), y, reduction="none") @ weights / weights.sum()
        value = value + _DECAY * layer.weight.square().sum()
        value.backward()
        return value

    optimiser.step(loss)
    return layer


def main(pack: Path) -> None:
    found, written = examples(pack)
    texts, skills = map(list, zip(*found, *written, strict=True))
    weights = torch.tensor([1.0] * len(found) + [_WEIGHT_OF_WRITTEN] * len(written))
    layer = fit(Meanings().embed(texts), skills, weights)
    with atomic(WEIGHTS) as partial:
        partial.write_bytes(save(layer.state_dict(), {"format_version": FORMAT_VERSION}))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
