import pytest

from tools.results import PAGE, SECTIONS, bench_table, is_missed, with_table


@pytest.mark.parametrize(
    ("value", "target", "missed"),
    [
        (0.92, ">= 92%", False),
        (0.919, ">= 92%", True),
        (0.35, "<= 350 ms", False),
        (0.351, "<= 350 ms", True),
        (0.01, "<= 0%", True),
        (0.0, "", False),
    ],
)
def test_a_target_is_missed_only_past_its_edge(value, target, missed):
    assert is_missed(value, target) == missed


def test_only_our_own_miss_is_bold():
    share = {"value": 0.5, "unit": "share", "interval": [0.2, 0.8], "count": 5, "of": 10}
    results = {"tables": [{"title": "T", "rows": {"Clean": {"mini": share, "silero": share}}}]}
    row = bench_table(results, {"T": {"Clean": ">= 92%"}}).splitlines()[-1]
    assert row == "| Clean | 92% | **50%** (5/10; 20 to 80) | 50% (5/10; 20 to 80) |"


def test_a_table_replaces_only_its_own_place():
    page = "a\n<!-- x -->\nold\n<!-- end -->\nb\n<!-- y -->\nkept\n<!-- end -->\n"
    assert with_table(page, "x", "new") == page.replace("old", "new").replace("new", "new\n")
    with pytest.raises(SystemExit, match="has no place for z"):
        with_table(page, "z", "new")


@pytest.mark.parametrize("name", SECTIONS)
def test_the_page_shows_each_command_as_it_is_run(name):
    assert f"<!-- {name} -->\n`{SECTIONS[name]['command']}`\n" in PAGE.read_text(encoding="utf-8")
