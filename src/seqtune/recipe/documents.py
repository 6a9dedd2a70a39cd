"""Read YAML as plain data, within limits, and refuse what it would misread in silence."""

from typing import Any

import yaml

from seqtune.errors import UserError, quote

MOST_BYTES = 2_000_000
MOST_LEVELS = 50
MOST_ALIASED = 100_000  # values that aliases may stand for, in all

_CURLY_QUOTES = "\u2018\u2019\u201c\u201d\u201e"


def parse_yaml(content: bytes, where: str) -> Any:
    """The content is UTF-8, or UTF-16 with a byte-order mark."""
    if len(content) > MOST_BYTES:
        raise UserError(f"this is larger than {MOST_BYTES:,} bytes, the limit for YAML.", "Check the path.", where)
    try:
        return _Loader(content, where).get_single_data()
    except UserError:
        raise
    except yaml.reader.ReaderError as error:
        problem = f"this is not valid YAML ({error.reason}, at position {error.position + 1})."
        raise UserError(problem, "Save it as plain text in UTF-8.", where) from None
    except yaml.MarkedYAMLError as error:
        mark = error.problem_mark
        line = " ".join((mark.get_snippet() or "").splitlines()[:1]).strip() if mark else ""
        fix = "Indent with spaces, not tabs." if "'\\t'" in str(error.problem) else "Correct the file."
        if ":\u00a0".encode() in content:
            fix = "A colon has a no-break space after it, as in text from a web page. Type a plain space."
        problem = f"this is not valid YAML ({error.problem}), near {quote(line)}."
        raise UserError(problem, fix, f"{where}, line {mark.line + 1}" if mark else where) from None
    # PyYAML lets Python's own errors out for values such as 2024-13-45 or "!!bool maybe".
    except (ValueError, LookupError, AttributeError, TypeError, OverflowError) as error:
        problem = f"this is not valid YAML: a value cannot be read ({quote(error, 100)})."
        raise UserError(problem, "If it is text, put it in quotes.", where) from None


class _Loader(yaml.SafeLoader):
    def __init__(self, content: bytes, where: str) -> None:
        super().__init__(content)
        self._where, self._level, self._aliased = where, 0, 0
        self._extents: dict[int, tuple[int, int]] = {}  # each finished node's values and levels, aliases expanded

    def compose_node(self, parent: Any, index: Any) -> Any:
        event = self.peek_event()
        self._level += 1
        self._check_levels(self._level, event)
        node: Any = super().compose_node(parent, index)
        self._level -= 1
        if isinstance(event, yaml.AliasEvent):
            # An unfinished node holds this very alias, and would expand for ever.
            values, levels = self._extents.get(id(node), (MOST_ALIASED + 1, 0))
            self._aliased += values
            if self._aliased > MOST_ALIASED:
                problem = f"its aliases stand for more than {MOST_ALIASED:,} values, which is the limit."
                raise self._refusal(problem, "Write the values out.", event)
            self._check_levels(self._level + levels, event)
        elif isinstance(node, yaml.ScalarNode):
            self._extents[id(node)] = (1 + len(node.value) // 100, 1)
            if node.style is None and node.value.startswith(tuple(_CURLY_QUOTES)):
                problem = f"{quote(node.value)} has curly quotes, which YAML reads as part of the text."
                raise self._refusal(problem, "Use straight quotes.", node)
        else:
            is_mapping = isinstance(node, yaml.MappingNode)
            inner = [self._extents[id(each)] for item in node.value for each in (item if is_mapping else [item])]
            self._extents[id(node)] = (1 + sum(n for n, _ in inner), 1 + max((n for _, n in inner), default=0))
            if is_mapping:
                self._check_keys([key for key, _ in node.value if isinstance(key, yaml.ScalarNode)])
        return node

    def _check_levels(self, levels: int, event: Any) -> None:
        if levels > MOST_LEVELS:
            raise self._refusal(f"it is nested more than {MOST_LEVELS} levels deep, the limit.", "Flatten it.", event)

    def _check_keys(self, keys: list[yaml.ScalarNode]) -> None:
        first: dict[str, yaml.ScalarNode] = {}
        for key in keys:
            if key.value != "<<" and first.setdefault(key.value, key) is not key:
                problem = f"the key {quote(key.value)} is also on line {first[key.value].start_mark.line + 1}."
                raise self._refusal(problem, "Keep one of them, or merge the two.", key)

    def _refusal(self, problem: str, fix: str, at: Any) -> UserError:
        return UserError(problem, fix, f"{self._where}, line {at.start_mark.line + 1}")
