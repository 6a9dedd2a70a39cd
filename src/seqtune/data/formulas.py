"""Keep text from becoming a spreadsheet formula in CSV and TSV, in a way that can be undone."""

import re

# Apostrophes that are there already get one more, so that reading always takes exactly one away.
_FORMULA = re.compile(r"'*(?:[\t\r]|\s*[=@+-])")
_HARMLESS = re.compile(r"\s*([-+]?(\d+([.,]\d*)?|\.\d+)([eE][-+]?\d+)?|[-+]+|[-+](?i:inf|infinity))\s*")


def needs_apostrophe(text: str) -> bool:
    return bool(_FORMULA.match(text)) and not _HARMLESS.fullmatch(text)


def has_apostrophe(text: str) -> bool:
    return text.startswith("'") and needs_apostrophe(text[1:])
