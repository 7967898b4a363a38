"""Small real data sets. Each docstring credits its source; the data keep their own licences."""

from importlib import resources

import pandas as pd


def _read(name: str, **options: object) -> pd.DataFrame:
    with resources.as_file(resources.files("npbayes.datasets") / "data" / name) as path:
        return pd.read_csv(path, **options)


def galaxies() -> pd.DataFrame:
    """Return the ``velocity`` in km/s of 82 galaxies in the Corona Borealis region.

    Postman, Huchra and Geller (1986); Roeder (1990). From the R package MASS (GPL-2 or GPL-3), with the 78th value
    corrected to 26960 as its help page says.
    """
    return _read("galaxies.csv")


def faithful() -> pd.DataFrame:
    """Return the length of 272 ``eruptions`` of Old Faithful and the ``waiting`` time to the next, in rounded minutes.

    Härdle (1991); Azzalini and Bowman (1990). From the datasets package, part of R.
    """
    return _read("faithful.csv")


def penguins() -> pd.DataFrame:
    """Return the species, island, four measurements, sex and year of 344 penguins. 11 rows have missing cells.

    Horst, Hill and Gorman; Palmer Station LTER. From the R package palmerpenguins (CC0).
    """
    return _read("penguins.csv")


def geyser() -> pd.DataFrame:
    """Return 299 consecutive eruptions of Old Faithful: the ``waiting`` time before each and its ``duration``.

    Some night-time durations are coded 2, 3 or 4. Azzalini and Bowman (1990). From the R package MASS (GPL-2 or GPL-3).
    """
    return _read("geyser.csv")


def nile() -> pd.DataFrame:
    """Return the ``flow`` of the Nile in 10⁸ m³ for each ``year`` from 1871 to 1970.

    Cobb (1978); Durbin and Koopman (2001). From the datasets package, part of R.
    """
    return _read("nile.csv")


def mcycle() -> pd.DataFrame:
    """Return 133 readings from a motorcycle crash test: ``times`` in ms and head acceleration ``accel`` in g.

    Silverman (1985). From the R package MASS (GPL-2 or GPL-3).
    """
    return _read("mcycle.csv")


def co2_weekly() -> pd.DataFrame:
    """Return weekly ``co2`` in ppmv at Mauna Loa by ``date``, from 1958 to 2001. 59 of 2,284 values are missing.

    Keeling and Whorf (2004), public domain. From the Python package statsmodels.
    """
    return _read("co2_weekly.csv", parse_dates=["date"])


def sotu_paragraphs() -> pd.DataFrame:
    """Return the 2,035 paragraphs of 60 words or more from 50 State of the Union addresses, 1961 to 2016.

    The columns are ``year``, ``president``, ``party``, ``paragraph`` (its place in the speech) and ``text``. The texts
    are in the public domain. Gerhard Peters and John T. Woolley, The American Presidency Project; from the Python
    package sotu by Mark Alfano and Brian Ballsun-Stanton, with bracketed notes removed.
    """
    return _read("sotu_paragraphs.csv.gz")
