"""What `check` says of the data."""

import json
from pathlib import Path

import numpy as np
import pytest
from helpers import RESIDUES, codes, dataset_of, gc_table, sequences, write_csv

from seqtune.data.writers import write_table
from seqtune.findings import examine


def findings_of(data, **flags):
    return examine(dataset_of(data, **{"target": "y", "model": "scratch:tiny", "split": "random"} | flags), False)


def test_equal_data_gives_equal_json_while_people_get_lines():
    table = {"sequence": [*sequences(29, RESIDUES), "MK*T"], "y": [0.5, None, *np.arange(28) / 4]}
    for name in ("a.csv", "b.jsonl", "c.parquet", "d.xlsx", "e.json.gz"):
        write_table(table, Path(name))
    Path("f.csv").write_text("Plate 3\n\n" + Path("a.csv").read_text().replace(",", ";").replace(".", ","))
    first, *others = (findings_of(str(path)) for path in sorted(Path().iterdir()))
    assert [other.json for other in others] == [first.json] * 5
    assert "at row 30" in json.dumps(first.json["warnings"])
    assert any("a.csv, line 31" in notice.message for notice in first.notices)
    assert {"title-skipped", "decimal-comma"} <= {notice.code for notice in others[-1].notices}


def test_balance_repeats_and_what_would_be_cut_are_counted():
    table = {"sequence": ["ACGT" * 25, "acgt" * 25, *sequences(18, shortest=8, longest=8)], "y": ["a"] * 15 + ["b"] * 5}
    found = findings_of(table, max_length=32, long="truncate").json
    assert (found["labels"], found["repeated_rows"]) == ({"a": 15, "b": 5}, 1)
    assert found["too_long"] == {"limit": 32, "rows": 2, "tokens_cut": 2 * (100 - 30)}
    assert findings_of(table, max_length=32).json["too_long"] == {"limit": 32, "rows": 2, "tokens_cut": 0}


@pytest.mark.parametrize(("target", "named"), [("y", ["bound", "copy", "hits", "total"]), ("bound", ["copy", "y"])])
def test_columns_that_give_the_target_away_are_named(target, named):
    rng = np.random.default_rng(0)
    total, y = np.exp(rng.normal(9, 3, 400)), rng.normal(size=400)
    table = {
        "sequence": sequences(400),
        "y": y,
        "copy": np.exp(y),
        "bound": np.where(y > 0.3, "yes", "no"),
        "total": total,
        "hits": total * np.exp(y),
        "noise": rng.normal(size=400),
        "batch": rng.choice(list("abcd"), 400),
        "name": [f"s{row}" for row in range(400)],
    }
    [notice] = [each for each in findings_of(table, target=target).notices if each.code == "giveaway-columns"]
    assert [name for name in sorted(table) if f'"{name}"' in notice.message] == named


def test_row_numbers_of_a_sorted_file_give_no_class_away():
    table = gc_table(100) | {"y": [0] * 50 + [1] * 50, "row": range(100)}
    assert "giveaway-columns" not in codes(findings_of(write_csv("a.csv", table)).json["warnings"])
