"""Detecting text columns that hold unparsed numbers, dates or durations."""

import re
from collections import Counter
from collections.abc import Sequence

from weald._utils.warnings import warn_user

#: The patterns are tried on about this many of a column's distinct labels.
_SAMPLE_SIZE = 1000
#: Up to this many distinct numbers may be intended as categories, such as treatment arms.
_MAX_CATEGORY_LIKE_NUMBERS = 10
#: With fewer distinct values, ordered and unordered columns allow the same splits.
_MIN_ORDERED_VALUES = 3
#: A numeric column is assumed to have at most this many formats, as in "2 kg", "500 g" and "3".
_MAX_NUMBER_FORMATS = 4

_YEAR, _MONTH, _DAY = r"(1[89]|2[01])\d\d", r"(0?[1-9]|1[0-2])", r"(0?[1-9]|[12]\d|3[01])"
_MONTH_NAME = (
    r"(jan(uary)?|feb(ruary)?|mar(ch)?|apr(il)?|may|june?|july?|aug(ust)?|sep(t(ember)?)?"
    r"|oct(ober)?|nov(ember)?|dec(ember)?)\.?"
)
_WORD, _ORDINAL_DAY = r"[^\W\d]{3,10}\.?", rf"{_DAY}(st|nd|rd|th|er|\.)?"
_AM_PM, _TIME_ZONE = r" ?[ap]\.?m\.?", r" ?(z|utc|gmt|[-+]\d\d:?00|[-+]\d\d:?[34][05])"
_MINUTES = r":[0-5]\d(:[0-5]\d([.,]\d+)?)?"
_TIME = rf"\d\d?{_MINUTES}({_AM_PM})?"
#: After a date, a time may be an hour alone, or have other separators, as in file names.
_TIME_SUFFIX = (
    rf"(,? | at |[t:_-])({_TIME}.*|([01]?\d|2[0-4])([-._h]?[0-5]\d){{0,2}}"
    rf"({_AM_PM}|{_TIME_ZONE})?)"
)
_DATE_FORMATS = [
    rf"{_YEAR}[-/._ ]{_MONTH}([-/._ ]{_DAY})?",
    rf"{_DAY}[-/.] ?{_DAY}[-/.] ?({_YEAR}|\d\d)",
    rf"\d\d[-/]{_MONTH}[-/]{_DAY}",
    rf"{_MONTH}[-/.]{_YEAR}",
    rf"{_YEAR}(0[1-9]|1[0-2])(0[1-9]|[12]\d|3[01])?(t?\d{{4,6}}z?)?",
    rf"(fy ?)?{_YEAR}[-/ ]?[qwhm]\d\d?|[qwh]\d\d?[-/ ]?(fy ?)?({_YEAR}|'?\d\d)",
    rf"{_YEAR}-?w[0-5]\d-?[0-7]",
    rf"{_YEAR} ?[年년] ?{_MONTH} ?[月월]( ?{_DAY} ?[日일])?",
    # Next to a day and a year, any word is taken as a month name, to cover all languages.
    rf"{_ORDINAL_DAY}( de | of |[-/ ])?{_WORD}(,? | de |[-/])?{_YEAR}",
    rf"{_WORD} {_ORDINAL_DAY},? {_YEAR}",
    rf"({_ORDINAL_DAY}[-/ ]?)?{_MONTH_NAME}[-/, ']*({_YEAR}|\d\d)",
    rf"{_ORDINAL_DAY}[-/ ]{_MONTH_NAME}|{_MONTH_NAME}[-/ ]+{_ORDINAL_DAY}",
    rf"{_MONTH_NAME}[-/._ ]{_ORDINAL_DAY}[-/._ ]({_YEAR}|\d\d)",
    rf"{_YEAR}[-/ ]{_MONTH_NAME}([-/ ]{_DAY})?",
]
_DURATION_FORMATS = [
    rf"(-?\d+ days?,? )?[-+]?\d+{_MINUTES}",
    r"(\d+(\.\d+)? ?(d|days?|h|hrs?|hours?|m|mins?|minutes?|s|secs?|seconds?)(,? |$)){3,4}",
    r"(\d+d)?\d+h\d+m(\d+(\.\d+)?s)?",
    r"(?-i:-?P(\d+[YMWD])*T(\d+(\.\d+)?[HMS])+)",
]
_DATE = re.compile(
    rf"({_TIME},? )?({_WORD},? )?({'|'.join(_DATE_FORMATS)})({_TIME_SUFFIX})?"
    rf"|{_TIME}({_TIME_ZONE})?|{'|'.join(_DURATION_FORMATS)}",
    re.IGNORECASE,
)
_DIGITS = re.compile(r"[-+−]?[.,]?\d(?:[\d.,]|['’ ]\d{3})*(?:[eE][-+]?\d+)?")
#: Currency codes are listed, since other three-letter prefixes are likely identifiers.
_CURRENCY = (
    r"[A-Z]{0,2}[$€£¥₹₩₽₺₪₫₱฿₦]|Rs\.?|kr\.?|AED|ARS|AUD|BDT|BRL|CAD|CHF|CLP|CNY|COP|CZK|DKK|EGP|EUR"
    r"|GBP|HKD|HUF|IDR|ILS|INR|JPY|KES|KRW|KWD|MXN|MYR|NGN|NOK|NZD|PHP|PKR|PLN|QAR|RMB|RON|RUB|SAR"
    r"|SEK|SGD|THB|TRY|TWD|UAH|USD|VND|ZAR"
)
_MEASUREMENT_UNIT = r"""(?:/?[^\W\d_]|[%‰°$€£¥₹'"])(?:[^\W\d_]|[ /.²³°-]){0,15}"""
#: Matches a label in which `_DIGITS` have been replaced by "#".
_NUMBER_FORMAT = re.compile(
    rf"[-−(<>≤≥~]? ?(?:{_CURRENCY})? ?#\+?"
    rf"(?: ?{_MEASUREMENT_UNIT}(?:# ?(?:{_MEASUREMENT_UNIT})?)?)?\)?"
)
#: Labels that have the format of a number and a unit: street addresses, and codes such as "1988F1".
_ADDRESS_OR_CODE = re.compile(
    r"\d+\w? .+ (?i:st|street|ave?|avenue|rd|road|blvd|boulevard|dr|drive|ln|lane|way|ct|court"
    r"|pl|place|ter|terrace|hwy|highway|pkwy|parkway|cir|circle|close|crescent)\b.*"
    r"|\d+ (Rue|Avenue|Boulevard|Via|Calle|Rua) .+|\d+[A-Z]+\d+"
)


def check_unparsed_text(labels: Sequence[str], name: str, is_feature: bool) -> None:
    """Raise `TypeError` if ``labels`` are unparsed dates or numbers. Warn if that is uncertain.

    As unordered categories they would lose their order, and every new value would be missing.
    """
    sample = [" ".join(label.split()) for label in labels[:: len(labels) // _SAMPLE_SIZE + 1]]
    numeric_labels = [label for label in sample if _DIGITS.search(label)]
    if len(numeric_labels) < _MIN_ORDERED_VALUES or 2 * len(numeric_labels) <= len(sample):
        return
    remedy = "list it in categorical_features or " * is_feature + "give it a categorical dtype"
    dates = list(filter(_DATE.fullmatch, numeric_labels))
    min_date_count = _MIN_ORDERED_VALUES if is_feature else _MAX_CATEGORY_LIKE_NUMBERS + 1
    if len(dates) >= min_date_count and 2 * len(dates) > len(sample):
        raise TypeError(
            f"{name} looks like dates, times or durations but is stored as text, such as "
            f"{dates[0]!r}; convert it to that type or, to keep it as categories, {remedy}"
        )
    # Labels that consist only of digits, such as postal codes, are intentionally stored as text.
    if all(map(str.isdecimal, sample)):
        return
    formats = {
        label: label if _ADDRESS_OR_CODE.fullmatch(label) else _DIGITS.sub("#", label)
        for label in sample
    }
    format_counts = Counter(filter(_NUMBER_FORMAT.fullmatch, map(formats.__getitem__, sample)))
    common_formats = dict(format_counts.most_common(_MAX_NUMBER_FORMATS))
    other_labels = [label for label in sample if formats[label] not in common_formats]
    example = min(other_labels or (label for label in sample if not label.isdecimal()))
    message = (
        f"{name} looks like numbers but is stored as text, such as {example!r}; convert it to "
        f"numbers or, to keep it as categories, {remedy}"
    )
    if len(sample) > _MAX_CATEGORY_LIKE_NUMBERS * max(len(other_labels), 1):
        raise TypeError(message)
    top_format_count = max(format_counts.values(), default=0)
    digit_label_count = sum(map(str.isdecimal, sample))
    is_code_column = top_format_count <= min(digit_label_count, _MAX_CATEGORY_LIKE_NUMBERS)
    is_majority = top_format_count >= _MIN_ORDERED_VALUES and 2 * top_format_count > len(sample)
    if is_feature and is_majority and not is_code_column:
        warn_user(message)
