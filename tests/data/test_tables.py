"""Each way of saving a table gives the same world as the clean table, or an error that names the cause."""

import bz2
import csv
import gzip
import json
import re
import unicodedata

import duckdb
import numpy as np
import pandas as pd
import pytest

from perfrec_env import parsing
from perfrec_env.data.tables import limits


def format_csv(frame, **options):
    return frame.to_csv(**{"index": False, "lineterminator": "\n", **options})


TEXT_FORMATS = {
    "tabs": lambda frame: format_csv(frame, sep="\t"),
    "semicolons and decimal commas": lambda frame: format_csv(frame, sep=";", decimal=","),
    "quoted decimal commas": lambda frame: format_csv(frame, decimal=","),
    "byte order mark": lambda frame: "\ufeff" + format_csv(frame),
    "crlf": lambda frame: format_csv(frame, lineterminator="\r\n"),
    "cr": lambda frame: format_csv(frame, lineterminator="\r"),
    "title row": lambda frame: "Export 2024\n\n" + format_csv(frame),
    "padded title rows": lambda frame: "My shop,,\nExported by,Operations,\n,,\n" + format_csv(frame),
    "titles with commas": lambda frame: "Shop, Inc\nMay 5, 2024\n" + format_csv(frame, sep=";", decimal=","),
    "late trailing separators": lambda frame: format_csv(pd.concat([frame] * 15))[:-1] + ",,,,\n",
    "line breaks in a TSV": lambda frame: format_csv(
        frame.iloc[:, :1].assign(notes="a\nb").join(frame.iloc[:, 1:]), sep="\t"
    ),
    "separator hint": lambda frame: "sep=;\n" + format_csv(frame, sep=";"),
    "blank rows": lambda frame: format_csv(frame).replace("\n", "\n\n  \n,,\n", 4),
    "capitals": lambda frame: format_csv(frame).upper(),
    "names as words": lambda frame: format_csv(
        frame.rename(columns=lambda name: name.replace("_", " ").title())
    ),
    "all quoted": lambda frame: format_csv(frame, quoting=csv.QUOTE_ALL),
    "spaces after separators": lambda frame: format_csv(frame, sep="\t").replace("\t", "\t "),
    "trailing separators": lambda frame: format_csv(frame).replace("\n", ",\n"),
    "no header": lambda frame: format_csv(frame, header=False),
    "row numbers": lambda frame: format_csv(frame, index=True),
    "shuffled rows": lambda frame: format_csv(frame.sample(frac=1, random_state=0)),
    "reversed columns": lambda frame: format_csv(frame.iloc[:, ::-1]),
    "repeated rows": lambda frame: format_csv(pd.concat([frame, frame.head(5)])),
    "two files joined": lambda frame: format_csv(frame.head(7)) + format_csv(frame.iloc[7:]),
    "ids as floats": lambda frame: format_csv(frame.astype({"item_id": float})),
    "double colons": lambda frame: format_csv(frame, sep="\t").replace("\t", "::"),
    "total row": lambda frame: format_csv(frame) + "Total" + ",9" * (frame.shape[1] - 1) + "\n",
    "footer": lambda frame: format_csv(frame) + "End of report\n",
    "decomposed accents": lambda frame: unicodedata.normalize("NFD", format_csv(frame)),
    "json lines": lambda frame: frame.to_json(orient="records", lines=True),
    "json array": lambda frame: frame.to_json(orient="records", indent=1),
    "python lines": lambda frame: "".join(f"{row}\n" for row in frame.to_dict("records")),
    "comments": lambda frame: "# Made on Monday, by hand\n# " + format_csv(frame),
    "arff": lambda frame: (
        "@RELATION r\n"
        + "".join(f"@ATTRIBUTE {name} STRING\n" for name in frame)
        + "@DATA\n"
        + format_csv(frame, header=False)
    ),
}


@pytest.mark.parametrize("serialize", TEXT_FORMATS.values(), ids=TEXT_FORMATS)
def test_text_format_does_not_change_the_world(serialize, ratings, items, build, write):
    files = write("ratings.txt", serialize(ratings)), write("items.txt", serialize(items))
    assert (
        build(*files, positive_above=2.7).fingerprint == build(ratings, items, positive_above=2.7).fingerprint
    )


def test_parquet_gzip_and_recbole_give_the_same_world(ratings, items, build, write, tmp_path):
    expected = build(ratings, items).fingerprint
    directory = tmp_path / "it's data [1]"
    directory.mkdir()
    for name, frame in {"r": ratings, "i": items.assign(genres=items.genres.str.split("|"))}.items():
        duckdb.connect().from_df(frame).write_parquet(str(directory / f"{name}.PARQUET"))
    assert build(directory / "r.PARQUET", directory / "i.PARQUET").fingerprint == expected

    (directory / "r.csv.gz").write_bytes(gzip.compress(format_csv(ratings).encode()))
    assert build(directory / "r.csv.gz", items).fingerprint == expected

    inter = ratings.set_axis(["user_id:token", "item_id:token", "rating:float"], axis=1)
    atomic = items.assign(genres=items.genres.str.replace(" ", "-").str.replace("|", " "), title='"Unclosed')
    atomic.columns = [
        "item_id:token",
        "title:token_seq",
        "price:float",
        "stock:float",
        "c:token",
        "g:token_seq",
    ]
    files = [format_csv(frame, sep="\t", quoting=csv.QUOTE_NONE) for frame in (inter, atomic)]
    assert build(write("a.inter", files[0]), write("a.item", files[1])).fingerprint == expected


def group_rows(ratings, key):
    return [(id_, rows.to_numpy(dtype=object)) for id_, rows in ratings.groupby(key)]


RATING_LAYOUTS = {
    "matrix market": lambda frame: (
        "%%MatrixMarket matrix coordinate real general\n%\n12 20 120\n"
        + format_csv(frame, sep=" ", header=False)
    ),
    "savetxt": lambda frame: (
        "# user item rating\n" + format_csv(frame.astype(float), sep=" ", header=False, float_format="%.18e")
    ),
    "aligned": lambda frame: frame.to_string(index=False),
    "a time without a name": lambda frame: (
        "user,item,rating\n" + format_csv(frame.assign(t=1_700_000_000), header=False)
    ),
    "item headings": lambda frame: "".join(
        f"{item}:\n" + "".join(f"{user},{stars},2005-09-06\n" for user, _, stars in rows)
        for item, rows in group_rows(frame, "item_id")
    ),
    "a line for each user": lambda frame: "".join(
        " ".join([str(user), *(f"{item}:{stars}" for _, item, stars in [*rows, *rows[: user % 4]])]) + "\n"
        for user, rows in group_rows(frame, "user_id")
    ),
}


@pytest.mark.parametrize("serialize", RATING_LAYOUTS.values(), ids=RATING_LAYOUTS)
def test_ratings_in_other_layouts(serialize, ratings, items, build, write):
    world = build(write("r.txt", serialize(ratings)), items, positive_above=2.7)
    assert world.fingerprint == build(ratings, items, positive_above=2.7).fingerprint


@pytest.mark.parametrize(
    "dialect",
    [
        {"sep": "\t", "quoting": csv.QUOTE_NONE},
        {"sep": "\t"},
        {"sep": ";", "quoting": csv.QUOTE_ALL, "doublequote": False, "escapechar": "\\"},
    ],
)
def test_quotes_in_titles_drop_no_items(dialect, ratings, items, build, write):
    items.loc[[4, 9], "title"] = '"Open; shut', 'Vinyl 12"'
    assert (
        build(ratings, write("i.csv", format_csv(items, **dialect))).fingerprint
        == build(ratings, items).fingerprint
    )


def test_quote_spanning_rows_raises(ratings, items, build, write):
    content = format_csv(items).replace('"Film 4, The"', '"Open').replace('"Film 5, The"', 'Vinyl 12"')
    with pytest.raises(ValueError, match="line 6: a quote is left open"):
        build(ratings, write("i.csv", content))


def test_parts_are_concatenated(ratings, items, build, write):
    expected = build(ratings, items).fingerprint
    parts = [write("r/a.csv", ratings.head(50)), write("r/day=2/b.csv", ratings.iloc[50:100, ::-1])]
    parts.append(write("r/_SUCCESS", "done").with_name("c.bz2"))
    write("r/empty.csv", "")
    parts[2].write_bytes(bz2.compress(format_csv(ratings.tail(20), header=False).encode()))
    assert build(parts, items).fingerprint == build(parts[0].parent, items).fingerprint == expected
    with pytest.raises(ValueError, match=r"line 2 of d\.csv, column 'rating'"):
        build([*parts, write("d.csv", "user_id,item_id,rating\n1,1,x\n")], items)
    with pytest.raises(ValueError, match=r"i\.csv and the other parts differ"):
        build(write("r/i.csv", items).parent, items)


@pytest.mark.parametrize(
    "sql_expression", ["({} + 10000000000000000000000)::DECIMAL(38, 0)", "unhex(md5({}::TEXT))"]
)
def test_parquet_ids_may_be_decimal_or_binary(sql_expression, ratings, items, build, tmp_path):
    for name, frame in {"r.pq": ratings, "i.pq": items}.items():
        table = (
            duckdb.connect()
            .from_df(frame)
            .project(f"* REPLACE ({sql_expression.format('item_id')} AS item_id)")
        )
        table.write_parquet(str(tmp_path / name))
    world = build(tmp_path / "r.pq", tmp_path / "i.pq")
    assert (world.n_items, world.provenance["interactions"]) == (20, 120)


def test_dataframes_may_hold_their_ids_in_the_index_and_are_left_unchanged(ratings, items, build):
    before = ratings.copy(), items.copy()
    expected = build(ratings, items).fingerprint
    assert (
        build(ratings.set_index(["user_id", "item_id"]), items.set_index("item_id")).fingerprint == expected
    )
    compact = items.astype(dict.fromkeys(["in_stock", "colour", "genres"], "category"))
    assert build(ratings.convert_dtypes(), compact).fingerprint == expected
    pd.testing.assert_frame_equal(ratings, before[0])
    pd.testing.assert_frame_equal(items, before[1])


def test_ids_keep_their_leading_zeros(ratings, items, build, write):
    plain = build(ratings, items)
    ratings[["user_id", "item_id"]] = ratings[["user_id", "item_id"]].map("{:03}".format)
    padded = build(
        write("r.csv", ratings), write("i.csv", items.assign(item_id=items.item_id.map("{:03}".format)))
    )
    assert list(plain.user_ids) == list(range(1, 13))
    assert list(padded.user_ids) == [f"{user:03}" for user in range(1, 13)]
    np.testing.assert_array_equal(padded.candidates, plain.candidates)


def test_id_type_is_inferred_from_the_whole_column(ratings, items, build, write):
    world = build(write("r.csv", format_csv(pd.concat([ratings] * 30)) + "007,1,3\n"), items)
    assert {"7", "007"} <= set(world.user_ids)


@pytest.mark.parametrize(("in_ratings", "in_items"), [("7", "007"), ("ab", "AB"), ("1007", "1,007")])
def test_inconsistent_id_spelling_raises(in_ratings, in_items, ratings, items, build):
    ratings["item_id"] = ratings.item_id.replace({7: in_ratings})
    items["item_id"] = items.item_id.replace({7: in_items})
    with pytest.raises(ValueError, match=f"row 7.*'{in_items}' is written '{in_ratings}'"):
        build(ratings, items)


def test_every_dropped_row_is_reported(ratings, items, build, write, notes):
    extra = "1,99,5\n2,99,5\n,3,4\n1,21,3\n" + format_csv(ratings.head(3), header=False)
    item_file = write("i.csv", format_csv(items) + "21,Blank,,,,\n22,Unrated,9999,True,blue,Drama\n")
    world = build(write("r.csv", "A title\n" + format_csv(ratings) + extra), item_file)
    assert world.fingerprint == build(ratings, items).fingerprint
    for note in [
        "1 line of r.csv above the table: 'A title'",
        "1 row of r.csv without a user or an item, first at line 125",
        "3 rows of r.csv for 2 items not among the items with features in i.csv: '21', '99'",
        "3 rows of r.csv repeating a user-item pair",
        "1 item without features: '21'",
        "1 item of i.csv that nobody rated: '22'",
        "1 column of i.csv (free text): 'title'",
    ]:
        assert note in notes(world)


def test_columns_with_other_names_are_picked_by_option(ratings, items, build, write):
    expected = build(ratings, items, positive_above=3).fingerprint
    other = write("r.csv", ratings.set_axis(["wer", "was", "wie"], axis=1).iloc[:, ::-1])
    with pytest.raises(ValueError, match="--user-column"):
        build(other, items)
    columns = {"user_column": "WER", "item_column": 2, "rating_column": "wie", "item_id_column": "nummer"}
    world = build(other, items.rename(columns={"item_id": "nummer"}), positive_above=3, **columns)
    assert world.fingerprint == expected


def test_recurring_conventional_name_is_not_a_header(ratings, build, write):
    ratings["item_id"] = "B" + ratings.item_id.astype(str)
    world = build(
        ratings, write("i.csv", "".join(f"B{i},{'book' if i % 2 else 'toy'}\n" for i in range(1, 21)))
    )
    assert world.n_items == 20


def test_other_encoding_requires_option(ratings, items, build, write):
    path = write("i.csv", items, "cp1252")
    with pytest.raises(ValueError, match=r"i.csv is not utf-8 text.*--encoding"):
        build(ratings, path)
    assert build(ratings, path, encoding="cp1252").fingerprint == build(ratings, items).fingerprint


@pytest.mark.parametrize(("separator", "mark", "decimal"), [(",", ",", "."), (";", ".", ",")])
def test_ambiguous_decimal_mark_requires_option(separator, mark, decimal, ratings, items, build, write):
    items["price"] = np.arange(20) * 100 + 501
    grouped = items.assign(price=[f"{price:,}".replace(",", mark) for price in items.price])
    path = write("i.csv", format_csv(grouped, sep=separator))
    with pytest.raises(ValueError, match=f"line 7, column 'price': '1{mark}001' could hold.*--decimal"):
        build(ratings, path)
    assert build(ratings, path, decimal=decimal).fingerprint == build(ratings, items).fingerprint


VALID_PREFIX = "user_id,item_id,rating\n1,1,4\n1,2,3\n"


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("r.csv", "", "r.csv is empty"),
        ("r.csv", "user_id,item_id\n", "r.csv has no data rows"),
        ("r.csv", "hello\nworld\n", "r.csv is not a table"),
        ("r.csv", "version https://a.test/v1\noid sha256:45\nsize 27\n", "it starts with 'version https:"),
        ("r.csv", VALID_PREFIX + '2,"a\nb",3\n2,1,x\n', "r.csv, line 6, column 'rating'"),
        ("r.csv", VALID_PREFIX + "2,2,3\n" * 300 + "2,1,3,,5\n", "r.csv, line 304: 5 cells"),
        ("r.csv", VALID_PREFIX + "2,1,3,5\n", "r.csv, line 4: 4 cells, but the table has 3 columns"),
        ("r.csv", VALID_PREFIX + "2,1\n", "r.csv, line 4: 2 cells"),
        ("r.csv", "1,2\n1,3,4\n1,4,4\n1,5,4\n", "r.csv, line 1: 2 cells"),
        ("r.csv", VALID_PREFIX + '2,"2",3\n' * 300 + '2,"1,3\n', "r.csv, line 304: a quote is left open"),
        ("r.txt", "1 2 3\n1 4\n2 5 6 7\n2 1 3 4 5\n", "r.txt: the lines are lists with no id of their own"),
        ("r.txt", "user: 1\nitem: 2\ntext: good, I think\n\n" * 3, "r.txt is not a table"),
        (
            "r.csv",
            "user,item\n1,1,1\n2,1,2\n",
            "3 cells, but the table has 2 columns. Complete the row or the header",
        ),
        (
            "r.csv",
            VALID_PREFIX + "2,1,#REF!\n",
            "r.csv, line 4, column 'rating': '#REF!' is not a finite number",
        ),
        ("r.csv", VALID_PREFIX + "1.2E+11,1,3\n", "line 4, column 'user_id': '1.2E+11' is an id rounded"),
        ("r.csv", "user_id,item_id,Item_ID\n1,2,3\n", "two columns named 'item_id'"),
        ("r.csv", "user,item\n1,2\n1,3\n", "--positive-above (positive_above= in Python) needs ratings"),
        ("r.csv", "user_id,item_id,rating\n1,x,3\n", "0% of the ids in 'item_id' are in 'item_id'"),
        ("r.jsonl", '{"user": 1, "item": 2}\n{"user": 1, "it', "r.jsonl, line 2"),
        ("r.jsonl", '{"user": 1, "item": [{"id": 2}]}\n', "is a list of objects"),
        ("r.parquet", VALID_PREFIX, "r.parquet is not a readable Parquet file"),
        ("r.csv.gz", VALID_PREFIX, "r.csv.gz is corrupt"),
        ("r.xlsx", VALID_PREFIX, "r.xlsx is not a CSV"),
    ],
)
def test_invalid_file_error_names_the_cause(name, content, message, items, build, write):
    with pytest.raises(ValueError, match=re.escape(message)):
        build(write(name, content), items, positive_above=2)


def test_a_missing_file_is_named(items, build, tmp_path):
    with pytest.raises(FileNotFoundError, match=r"nowhere\.csv"):
        build(tmp_path / "nowhere.csv", items)


def test_bars_in_ids_and_long_cells_need_no_option(ratings, items, build, write):
    ratings["user_id"] = [f"login|{user}" for user in ratings.user_id]
    expected = build(ratings, items)
    items.loc[3, "title"] = "word " * 30_000
    assert build(write("r.csv", ratings), write("i.csv", items)).fingerprint == expected.fingerprint


def test_delimiter_option_reads_other_delimiters(ratings, items, build, write):
    path = write("r.csv", format_csv(ratings, sep="~"))
    with pytest.raises(ValueError, match="--delimiter"):
        build(path, items)
    assert build(path, items, delimiter="~").fingerprint == build(ratings, items).fingerprint


def test_space_delimited_words_require_option(ratings, items, build, write):
    ratings["user_id"] = ["u" * user for user in ratings.user_id]
    path = write("r.txt", format_csv(ratings, sep=" "))
    with pytest.raises(ValueError, match="--delimiter"):
        build(path, items)
    assert build(path, items, delimiter="space").fingerprint == build(ratings, items).fingerprint


def test_cells_equal_to_their_column_names_are_data(ratings, build, write):
    flags = pd.DataFrame({"item_id": range(1, 21), "0": [0, 1] * 10, "1": [1, 1, 0, 0] * 5})
    assert build(ratings, write("i.csv", flags)).n_items == 20


def test_quote_left_open_in_the_last_column_raises(ratings, build, write):
    path = write("i.csv", 'item_id,genres\n1,a\n2,"b\n\n3,c\n')
    with pytest.raises(ValueError, match="line 3: a quote is left open"):
        build(ratings, path)


def test_partition_directories_become_columns(ratings, items, build, write, tmp_path):
    for rating, rows in ratings.groupby("rating"):
        write(f"parts/rating={rating}/data.csv", rows.drop(columns="rating"))
    world = build(tmp_path / "parts", items, positive_above=3)
    assert world.fingerprint == build(ratings, items, positive_above=3).fingerprint


def nest_lists(depth):
    return "[" * depth + "]" * depth


OVERSIZED_FILES = {
    "line.csv": (b"user,item\n" + b"0" * 3_000_000, "line longer than"),
    "rows.csv.gz": (gzip.compress(b"1,2\n" * 1_000_000), "200 times its size"),
    "wide.csv": (b"1," * 10_001 + b"1\n", "10,000 columns"),
    "padded.csv": (b"1," * 999 + b"1" + b"\n" * 20_000, "10,000,000 cells"),
    "wide.jsonl": (json.dumps(dict.fromkeys(range(10_001), 1)).encode(), "10,000 columns"),
    "deep.jsonl": (b'{"tags": %b}' % nest_lists(100).encode(), "64 levels"),
    "deeper.json": (nest_lists(200_000).encode(), "64 levels"),
    "entries.mtx": (b"%%MatrixMarket matrix coordinate real general\n5 5 99999999999\n1 1 1\n", "declares"),
}


@pytest.mark.parametrize("name", OVERSIZED_FILES)
def test_input_over_a_limit_raises_one_line(name, build, tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "MAX_LINE_BYTES", 1_000_000)
    monkeypatch.setattr(limits, "ALWAYS_ALLOWED_BYTES", 1_000_000)
    content, message = OVERSIZED_FILES[name]
    (tmp_path / name).write_bytes(content)
    with pytest.raises(ValueError, match=rf"\A{name}.*{message}.*\Z"):
        build(tmp_path / name, None)


@pytest.mark.parametrize(
    ("read", "content", "message"),
    [
        (parsing.read_toml, "seeds = " + nest_lists(5000), "64 levels"),
        (parsing.read_toml, "#" * 1_000_001, "size limit"),
        (parsing.read_json, nest_lists(65), "64 levels"),
        (parsing.read_json, "{", "not valid UTF-8 JSON"),
    ],
    ids=["deep toml", "large toml", "deep json", "invalid json"],
)
def test_invalid_document_raises(read, content, message, write):
    with pytest.raises(ValueError, match=message):
        read(write("document", content))
