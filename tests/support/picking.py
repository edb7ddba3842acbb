"""Unlabelled data for `pick`, and a stand-in for the person who labels it."""

import pandas as pd

LABELS = ["shape", "colour"]


def read(file):
    return pd.read_csv(file, dtype=str, keep_default_na=False)


def save_pool(table, name="pool.csv"):
    """The shapes with labels in the test split alone."""
    frame = read(table)
    frame.loc[frame.split != "test", LABELS] = ""
    frame.to_csv(table.with_name(name), index=False)
    return table.with_name(name)


def filled(picked, table):
    """With each image's true labels, which are found by its file's name."""
    truth = read(table).set_index(read(table).path.str.rpartition("/")[2])
    names = picked.path.str.rpartition("/")[2]
    return picked.assign(**{column: names.map(truth[column]) for column in LABELS})


def fill(file, table):
    filled(read(file), table).to_csv(file, index=False)
