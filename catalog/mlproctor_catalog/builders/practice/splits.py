"""From each source's files to a training side and a test side, with the leaks removed.

The target is the last column. `image` and `frames` hold arrays, and `scale` is for the grader alone.

Some weaknesses remain. The audio tasks have features and no waveforms, and `spoken-digits` has the same
speakers on both sides. The remarks in `wildlife-strikes` often state the outcome. `doctor-visits` holds out
persons rather than families, and `hydration` is not split by scaffold.
"""

import gzip
import io
import json

import numpy as np
import pandas as pd

from mlproctor_catalog.builders.starter.sources import r_table
from mlproctor_catalog.builders.starter.splits import Split, stable_random

SEASON = 12

_KM_PER_DEGREE = 111.2
_GARMENTS = ("t-shirt", "trousers", "pullover", "dress", "coat", "sandal", "shirt", "sneaker", "bag", "boot")
# What was known before the year began. The other columns count or price that year's care.
_BEFORE_CARE = {
    "site": "site",
    "year": "study_year",
    "plan": "plan",
    "coins": "coinsurance",
    "idp": "individual_deductible",
    "xage": "age",
    "female": "female",
    "num": "family_size",
    "income": "income",
    "educdec": "schooling",
    "disea": "chronic_diseases",
    "physlm": "physical_limitation",
    "mhi": "mental_health",
    "ghindx": "general_health",
}


def home_prices(source: bytes) -> Split:
    """Place names and coordinates would name the town."""
    table = r_table(source).rename(columns=str.lower)
    latitude, longitude = table.pop("latitude"), table.pop("longitude")
    table = table.assign(
        neighborhood="area_" + _recoded(table.neighborhood).astype(str),
        km_north=((latitude - latitude.mean()) * _KM_PER_DEGREE).round(3),
        km_east=((longitude - longitude.mean()) * _KM_PER_DEGREE * np.cos(np.radians(latitude))).round(3),
        sale_type=table.sale_type.str.strip(),
    )
    table["price"] = table.pop("sale_price")
    return _divided(table, table.year_sold >= 2009)


def doctor_visits(source: bytes) -> Split:
    """A person has a row for each year, so whole persons are held out."""
    rows = pd.read_csv(io.BytesIO(source))
    health = np.select(
        [rows.hlthp == 1, rows.hlthf == 1, rows.hlthg == 1], ["poor", "fair", "good"], "excellent"
    )
    table = rows[list(_BEFORE_CARE)].rename(columns=_BEFORE_CARE).assign(health=health, visits=rows.mdvis)
    table.insert(0, "person", _recoded(rows.zper))
    return _by_group(table, "person")


def monthly_demand(source: bytes) -> Split:
    monthly = [series for series in json.loads(source).values() if series["period"] == ["MONTHLY"]]
    histories, futures = [], []
    for number, series in zip(stable_random(0).permutation(len(monthly)) + 1, monthly, strict=True):
        past, future = np.array(series["x"], dtype=float), np.array(series["xx"], dtype=float)
        scale = np.abs(past[SEASON:] - past[:-SEASON]).mean()
        histories.append(
            pd.DataFrame({"series": number, "month": np.arange(1 - len(past), 1), "value": past})
        )
        months = np.arange(1, len(future) + 1)
        futures.append(pd.DataFrame({"series": number, "month": months, "scale": scale, "value": future}))
    return pd.concat(histories, ignore_index=True), pd.concat(futures, ignore_index=True)


def garments(train_images: bytes, train_labels: bytes, test_images: bytes, test_labels: bytes) -> Split:
    def side(images: bytes, labels: bytes) -> pd.DataFrame:
        pixels = np.frombuffer(gzip.decompress(images), np.uint8, offset=16).reshape(-1, 28, 28)
        classes = np.frombuffer(gzip.decompress(labels), np.uint8, offset=8)
        return pd.DataFrame({"image": list(pixels), "garment": np.array(_GARMENTS)[classes]})

    return _distinct(side(train_images, train_labels), side(test_images, test_labels), "image")


def written_digits(source: bytes) -> Split:
    rows = np.loadtxt(io.BytesIO(gzip.decompress(source)), delimiter=",", dtype=np.uint8)
    table = pd.DataFrame({"image": list(rows[:, :-1].reshape(-1, 28, 28)), "digit": rows[:, -1]})
    return _distinct(*_by_class(table), "image")


def film_reviews(source: bytes) -> Split:
    """Reviews of one film tend to agree, so whole films are held out."""
    rows = pd.read_csv(io.BytesIO(source), compression="bz2")
    rows = rows[(rows.category != "plot") & (rows.text.fillna("").str.strip() != "")]
    table = pd.DataFrame(
        {
            "film": _recoded(rows.movie_name),
            "review": rows.text.str.strip(),
            "liked": (rows.category == "fresh").astype(int),
        }
    )
    return _distinct(*_by_group(table, "film"), "review")


def food_reviews(train: bytes, test: bytes) -> Split:
    """Product codes and links would name the shop."""

    def side(source: bytes) -> pd.DataFrame:
        rows = r_table(source)
        text = rows.review.astype(object).str.replace(r"<[^<>]*>|(?:https?://|www\.)\S+", " ", regex=True)
        text = text.str.replace(r"(?i)amazon(?:\.com)?", "the shop", regex=True).str.split().str.join(" ")
        return pd.DataFrame({"review": text, "five_stars": (rows.score == "great").astype(int)})

    return _distinct(side(train), side(test), "review")


def spoken_digits(source: bytes) -> Split:
    with np.load(io.BytesIO(source), allow_pickle=False) as arrays:
        clips = np.split(arrays["X"].astype(float).round(4), np.cumsum(arrays["lengths"])[:-1])
        return _distinct(*_by_class(pd.DataFrame({"frames": clips, "digit": arrays["y"]})), "frames")


def speakers(train: bytes, test: bytes) -> Split:
    def side(source: bytes) -> pd.DataFrame:
        """After `@data`, a line holds each channel's values and then the label, with colons between."""
        lines = [line.split(":") for line in source.decode().partition("@data")[2].split()]
        clips = [np.array([channel.split(",") for channel in line[:-1]], dtype=float).T for line in lines]
        return pd.DataFrame({"frames": clips, "speaker": [int(line[-1]) for line in lines]})

    return _distinct(side(train), side(test), "frames")


def wildlife_strikes(source: bytes) -> Split:
    rows = r_table(source).drop_duplicates()
    table = rows.drop(columns=["opid", "effect"]).rename(
        columns={
            "atype": "aircraft",
            "phase_of_flt": "phase",
            "ac_mass": "mass_class",
            "num_engs": "engines",
            "birds_seen": "seen",
            "birds_struck": "struck",
        }
    )
    dates = pd.to_datetime(rows.date, format="%m/%d/%Y %H:%M:%S")
    table = table.assign(date=dates.dt.strftime("%Y-%m-%d"), affected=rows.effect.notna().astype(int))
    return _divided(table, dates.dt.year >= 1997)


def hydration(source: bytes) -> Split:
    """`calc` is a simulation of the target."""
    table = pd.read_csv(io.BytesIO(source))[["smiles", "expt"]].rename(columns={"expt": "energy"})
    return _divided(table, _recoded(table.smiles) <= round(len(table) / 4))


def _recoded(values: pd.Series) -> pd.Series:
    """A number from 1 for each distinct value, in a random order."""
    codes, distinct = pd.factorize(values, sort=True)
    return pd.Series(stable_random(0).permutation(len(distinct))[codes] + 1, index=values.index)


def _divided(table: pd.DataFrame, held_out: pd.Series) -> Split:
    return table[~held_out], table[held_out]


def _by_group(table: pd.DataFrame, column: str) -> Split:
    groups = stable_random(2).permutation(np.unique(table[column]))
    return _divided(table, table[column].isin(groups[: round(len(groups) / 4)]))


def _by_class(table: pd.DataFrame) -> Split:
    draws = pd.Series(stable_random(0).permutation(len(table)), index=table.index)
    return _divided(table, draws.groupby(table.iloc[:, -1]).rank(pct=True) <= 1 / 4)


def _distinct(train: pd.DataFrame, test: pd.DataFrame, column: str) -> Split:
    """Of equal examples only the first stays, so that no test row repeats a training row."""
    cells = [*train[column], *test[column]]
    keys = [" ".join(cell.casefold().split()) if isinstance(cell, str) else cell.tobytes() for cell in cells]
    first = ~pd.Series(keys, dtype=object).duplicated().to_numpy()
    return train[first[: len(train)]], test[first[len(train) :]]
