"""Read YAML as plain data."""

from typing import Any

import yaml

from seqtune.errors import UserError


def parse_yaml(content: bytes, where: str) -> Any:
    try:
        return yaml.safe_load(content)
    except (yaml.YAMLError, RecursionError, ValueError) as error:
        raise UserError(f"this is not valid YAML. {error}", "Correct the file.", where) from None
