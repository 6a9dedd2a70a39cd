"""How numbers, names and the user's own text appear on the page."""

import json
import math
import re
from typing import Any

from seqtune.errors import printable

_METRICS = {
    **{name: name.upper() for name in ("mcc", "mse", "mae", "auroc", "auprc", "bleu")},
    "pearson": "Pearson r",
    "spearman": "Spearman \u03c1",
    "pearson_r2": "Pearson r²",
    "r2": "R²",
    "f1_macro": "macro F1",
    "chrf": "chrF",
}
# A page is made to be passed on, and a URL may hold a password or a signature.
_LOGIN, _QUERY = re.compile(r"(?<=://)[^/\s]+@"), re.compile(r"(://[^\s?]{1,2000}\?)[^\s'\"]+")


def safe(text: str) -> str:
    return printable(_QUERY.sub(r"\1…", _LOGIN.sub("…@", text)))


def short(text: str, limit: int) -> str:
    return text if len(text) <= limit else text[: limit - 1] + "…"


def metric_title(name: str) -> str:
    metric, _, target = name.partition("/")
    return _METRICS.get(metric, metric.replace("_", " ")) + (f" of {target}" if target else "")


def number(value: float | None) -> str:
    if value is None or not math.isfinite(value):
        return "\u2013"
    size = abs(value)
    text = (
        f"{value:.3f}" if size == 0 or 0.01 <= size < 100 else f"{value:,.0f}" if 1e3 <= size < 1e7 else f"{value:.3g}"
    )
    return re.sub("^-", "\u2212", text)


def setting(value: Any) -> str:
    if isinstance(value, list) and all(isinstance(item, str) for item in value):
        return ", ".join(value) or "none"
    return "default" if value is None else value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
