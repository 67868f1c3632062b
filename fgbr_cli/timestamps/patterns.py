"""User-supplied time patterns: strptime codes that are searched for in a path."""

import re
from datetime import UTC, datetime, timedelta

from fgbr_cli.errors import FgbrError

_FIELD_EXPRESSIONS = {
    "Y": r"\d{4}",
    "y": r"\d\d",
    "j": r"\d{3}",
    "b": r"[A-Za-z]{3}",
    "B": r"[A-Za-z]{3,9}",
    "p": r"[AaPp]\.?[Mm]\.?",
    "f": r"\d{1,6}",
    "s": r"\d{9,10}",
    "z": r"Z|[-+]\d\d:?\d\d",
    **dict.fromkeys("mdHIMS", r"\d\d?"),
}
_MAX_WILDCARDS = 3  # bounds the backtracking of a search


def compile_pattern(pattern: str) -> re.Pattern[str]:
    """Translate strptime codes, `*` and `{camera}` to a regular expression with named groups."""

    def reject(reason: str) -> FgbrError:
        return FgbrError(f"the time pattern {pattern!r} {reason}", parameter="time_pattern")

    parts, codes = [], set()
    for token in re.findall(r"\{camera\}|%.?|\*+|.", pattern):
        code = "camera" if token == "{camera}" else token[1:]
        if token == "%%" or (len(token) == 1 and token not in "%*"):
            parts.append(re.escape(token[0]))
        elif token[0] == "*":
            parts.append("[^/]*?" if pattern[-1] != "*" else "[^/]*")
        elif code in _FIELD_EXPRESSIONS or code == "camera":
            expression = _FIELD_EXPRESSIONS.get(code, "[^/]+")
            parts.append(f"(?:{expression})" if code in codes else f"(?P<{code}>{expression})")
            codes.add(code)
        else:
            raise reject(f"has the unknown code {token!r}")
    has_day = "j" in codes or ("d" in codes and codes & {"m", "b", "B"})
    has_hour = "H" in codes or {"I", "p"} <= codes
    if "s" not in codes and not (codes & {"Y", "y"} and has_day and has_hour):
        raise reject("needs a year, a day and an hour, as in %d-%m-%Y_%H%M%S")
    if pattern.count("*") > _MAX_WILDCARDS:
        raise reject(f"may have at most {_MAX_WILDCARDS} *")
    return re.compile(r"(?<!\d)" + "".join(parts))


def search_pattern(pattern: re.Pattern[str], path: str) -> re.Match[str] | None:
    """Return the first match that starts in the innermost possible component of `path`."""
    starts = [0, *(slash.end() for slash in re.finditer("/", path))]
    return next(filter(None, (pattern.search(path, start) for start in reversed(starts))), None)


def parse_match(match: re.Match[str]) -> datetime:
    """Return the time of a pattern's match. Raises ValueError if a field is out of range."""
    fields = {code: text for code, text in match.groupdict().items() if code != "camera"}
    if "s" in fields:
        fraction = timedelta(seconds=float("0." + fields.get("f", "0")))
        return datetime.fromtimestamp(int(fields["s"]), UTC) + fraction
    if "p" in fields:
        fields["p"] = fields["p"].replace(".", "")
        if 1 <= int(fields.get("H", 0)) <= 12:
            fields["I"] = fields.pop("H")
    return datetime.strptime(" ".join(fields.values()), " ".join(f"%{code}" for code in fields))
