"""Packages that only some jobs need."""

from importlib.util import find_spec

from seqtune.errors import UserError, listing


def require(extra: str, *modules: str) -> None:
    """Call it before any work. It looks for the modules, and imports none."""
    if missing := [module for module in modules if find_spec(module) is None]:
        problem = f"This needs {listing(missing)}, which {'is' if len(missing) == 1 else 'are'} not installed."
        raise UserError(problem, f'Run: pip install "seqtune[{extra}]"')
