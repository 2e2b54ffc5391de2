from pathlib import Path

import numpy as np
import pytest

from perfrec_bench import record
from perfrec_env import World


def test_it_recovers_the_cost_from_what_a_run_wrote(perfrec):
    rng = np.random.default_rng(0)
    lists = [rng.choice(12, 5, replace=False) for _ in range(9)]
    ids = [f"={item:03}" for item in range(12)]
    World.from_arrays(rng.normal(size=(12, 3)), lists, rng.normal(size=(9, 3)), item_ids=ids).save("a.world")
    record("a.world", "random", "home", alpha=1.7, horizon=2)
    finished = perfrec(
        "estimate", "--items=home/items.csv", "--embeddings=home/embeddings.csv", "--world=a.world"
    )
    assert finished.out.splitlines()[-1] == "best_response fits best, with α = 1.7 [1.7, 1.7]."


# At α = ½ an item goes half of the way to its users, who point along x.
FILES = {
    "before.csv": "item_id,x,y\na,0,1\nb,0,-1\nc,1,0\nold,1,1\n",
    "after.csv": "y;Item ID;x;title\n-0,5;b;0,5;Be\n0,5;a;0,5;A\n0;c;1;See\n;;;\n",
    "users.csv": "user_id,x,y\n007,2,0\n",
}
ARGUMENTS = "estimate", "--items=before.csv", "--items=after.csv", "--embeddings=users.csv"


def test_a_file_for_each_snapshot_is_matched_by_id_and_by_name(perfrec):
    for name, text in FILES.items():
        Path(name).write_text(text)
    first, second, third, *_, last = perfrec(*ARGUMENTS).out.splitlines()
    assert first == "Left out 1 column of after.csv without numbers: 'title'."
    assert second == "Left out 1 item not in every round: 'old'."
    assert third == "Features (2): 'x', 'y'."
    assert last == "best_response fits best, with α = 0.5 [0.5, 0.5]."


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"users.csv": "user_id,x,z\n1,2,0\n"}, "Only some of the files have 'y', 'z'"),
        ({"users.csv": "user_id,x,y\n1,2,\n2,1,1\n"}, "users.csv, line 2, column 'y'"),
        ({"users.csv": "user_id,x,y\n1,2,0\n1,1,1\n"}, "comes twice"),
        ({"users.csv": "who,x,y\nme,2,0\n"}, "--user-column who"),
        ({"after.csv": "item_id,x,y\nq,1,0\nr,0,1\n"}, "in all rounds"),
        ({"after.csv": "round,item_id,x,y\n5,a,1,0\n5,b,0,1\n"}, "jump from round 0 to 5"),
    ],
)
def test_bad_files_are_named(perfrec, change, message):
    for name, text in (FILES | change).items():
        Path(name).write_text(text)
    finished = perfrec(*ARGUMENTS)
    assert finished.status == 1
    assert message in finished.err


@pytest.mark.parametrize(("column", "arguments"), [("timestamp", []), ("exported", ["--ignore=exported"])])
def test_a_time_column_is_not_a_feature(perfrec, column, arguments):
    Path("before.csv").write_text(
        f"movieId,x,y,{column}\na,0,1,1700000000\nb,0,-1,1700000000\nc,1,0,1700000000\n"
    )
    Path("after.csv").write_text(
        f"movieId,x,y,{column}\na,.5,.5,1710000000\nb,.5,-.5,1710000000\nc,1,0,1710000000\n"
    )
    Path("users.csv").write_text(f"user_id,x,y,{column}\n7,2,0,1700000000\n")
    if arguments:
        assert "'exported' holds integers or far larger numbers" in perfrec(*ARGUMENTS).err
    last_line = perfrec(*ARGUMENTS, *arguments).out.splitlines()[-1]
    assert last_line == "best_response fits best, with α = 0.5 [0.5, 0.5]."
