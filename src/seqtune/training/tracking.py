"""Tell callbacks and trackers of a run's events. Whatever they do, training goes on."""

import copy
import json
import queue
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

from seqtune.errors import quote
from seqtune.notices import Notice
from seqtune.recipe import Recipe
from seqtune.report.text import safe
from seqtune.runs import RunFolder, storage
from seqtune.training.trackers import TRACKERS, Ending, Tracked

Event = dict[str, Any]

_ENDINGS: dict[str, Ending] = {"end": "finished", "diverged": "failed"}
# At the end, a tracker that gets nothing done for this long is left behind.
_PATIENCE_SECONDS = 60.0


class Callbacks:
    """One that raises is not called again."""

    def __init__(self, callbacks: Sequence[Callable[[Event], object]], notify: Callable[[Notice], None]) -> None:
        self._callbacks, self._notify = list(callbacks), notify

    def __call__(self, event: Event) -> None:
        for callback in list(self._callbacks):
            try:
                callback(copy.deepcopy(event))
            except Exception as error:
                self._callbacks.remove(callback)
                message = f"The callback raised {_reason(error)}, and is not called again. Training goes on."
                self._notify(Notice("callback-failed", 1, message))


class Followers:
    """Only the leader tells it of events, so only the leader starts trackers."""

    def __init__(
        self,
        callbacks: Sequence[Callable[[Event], object]],
        recipe: Recipe,
        folder: RunFolder,
        notify: Callable[[Notice], None],
    ) -> None:
        self._callbacks, self._recipe, self._folder, self._notify = Callbacks(callbacks, notify), recipe, folder, notify
        self._feeds: list[_Feed] = []

    def __call__(self, event: Event) -> None:
        if event["event"] in ("start", "resume") and self._recipe.tracking.to:
            run = _tracked(self._recipe, self._folder, event.get("resumed_from", -1) + 1)
            history = list(self._folder.events())
            self._feeds = [_Feed(name, run, history) for name in self._recipe.tracking.to]
        for feed in self._feeds:
            feed.events.put(event)
        self._callbacks(event)
        self._drop_failed()

    def close(self) -> None:
        for feed in self._feeds:
            feed.events.put(None)
        for feed in self._feeds:
            feed.wait()
        self._drop_failed()
        self._feeds = []

    def _drop_failed(self) -> None:
        for feed in [feed for feed in self._feeds if feed.failure]:
            self._feeds.remove(feed)
            message = (
                f"The tracker {feed.name} failed ({feed.failure}). The run is unharmed, and events.jsonl has it all."
            )
            self._notify(Notice("tracker-failed", 1, message))


class _Feed(threading.Thread):
    """Each tracker has a thread, so that a slow server does not hold up the steps."""

    def __init__(self, name: str, run: Tracked, history: list[Event]) -> None:
        super().__init__(name=name, daemon=True)
        self.events: queue.SimpleQueue[Event | None] = queue.SimpleQueue()
        self.failure = ""
        self._run, self._history, self._busy_since = run, history, time.monotonic()
        self.start()

    def run(self) -> None:
        place, tracker, step = self._run.folder / f".{self.name}-id", None, 0
        ending: Ending = "stopped"
        try:
            known_as = place.read_text(encoding="utf-8") if self._run.first_step and place.exists() else None
            tracker = TRACKERS[self.name](self._run, known_as)
            storage.write_whole(place, tracker.id)
            step = max((event.get("step", 0) for event in self._history), default=0)
            for events in (self._history if tracker.wants_history else (), iter(self.events.get, None)):
                for event in events:
                    self._busy_since, step = time.monotonic(), event.get("step", step)
                    ending = _ENDINGS.get(event["event"], "stopped")
                    if values := _values(event):
                        tracker.log(step, values)
            tracker.close(ending)
        except (Exception, SystemExit) as error:
            self.failure = _reason(error)
            with suppress(Exception):
                if tracker:
                    tracker.close("stopped")

    def wait(self) -> None:
        self._busy_since = time.monotonic()
        while self.is_alive() and time.monotonic() - self._busy_since < _PATIENCE_SECONDS:
            self.join(0.1)
        if self.is_alive():
            self.failure = self.failure or f"no answer in {_PATIENCE_SECONDS:g} seconds"


def _tracked(recipe: Recipe, folder: RunFolder, first_step: int) -> Tracked:
    path = folder.path.resolve()
    name = recipe.tracking.name or path.name
    if RunFolder(path.parent).started:  # a fold or a seed
        name = f"{recipe.tracking.name or path.parent.name}-{path.name}"
    settings = {
        key: safe(value) if isinstance(value, str) else safe(json.dumps(value)) if isinstance(value, list) else value
        for key, value in recipe.flat().items()
        if value not in (None, [], {}) and not key.startswith(("search.", "tracking."))
    }
    return Tracked(path, recipe.tracking.project, name, settings, first_step)


def _values(event: Event) -> dict[str, float]:
    groups: dict[str, dict[str, Any]] = {}
    if event["event"] == "train":
        groups = {"train": {name: event.get(name) for name in ("loss", "lr", "grad_norm", "epoch", "tokens")}}
    elif event["event"] == "valid":
        groups = {"valid": event["metrics"]}
    elif event["event"] == "end":
        groups = {"best" if part == "valid" else part: scores for part, scores in event["metrics"].items()}
    return {f"{group}/{name}": x for group, scores in groups.items() for name, x in scores.items() if x is not None}


def _reason(error: BaseException) -> str:
    return quote(safe(" ".join(f"{type(error).__name__}: {error}".split())), 200)
