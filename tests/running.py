"""Commands in processes of their own, which a test can act on without racing them."""

import os
import signal
import subprocess
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil

# Only a test that is failing waits this long.
PATIENCE = 240


def wait_until(condition, *commands):
    """Fails, with all that the commands have said, if one of them ends first."""
    deadline = time.monotonic() + PATIENCE
    while True:
        ended = any(command.process.poll() is not None for command in commands)
        if condition():
            return
        assert not ended and time.monotonic() < deadline, "\n".join(map(repr, commands))
        time.sleep(0.02)


class Command:
    """Its output goes to files, which never fill up as a pipe does, and can be read at any time."""

    def __init__(self, arguments, environment):
        self._folder = Path(tempfile.mkdtemp(prefix="output-", dir=".")).resolve()
        with (self._folder / "out").open("ab") as out, (self._folder / "err").open("ab") as err:
            self.process = subprocess.Popen(
                arguments,
                env=os.environ | environment,
                stdout=out,
                stderr=err,
                # A shell's background job passes on an ignored SIGINT.
                preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
            )

    def __repr__(self):
        return f"{self.process.args}, with status {self.process.poll()}, said:\n{self.err}"

    @property
    def out(self):
        return (self._folder / "out").read_text(errors="replace")

    @property
    def err(self):
        return (self._folder / "err").read_text(errors="replace")

    def children(self):
        with suppress(psutil.NoSuchProcess):
            if self.process.poll() is None:
                return psutil.Process(self.process.pid).children(recursive=True)
        return []

    def wait(self, status=0):
        wait_until(lambda: self.process.poll() is not None, self)
        assert self.process.returncode == status, repr(self)
        return self

    def wait_to_say(self, words):
        wait_until(lambda: words in self.err, self)

    def kill(self, *, children=True):
        """Returns when its children have gone too, be it by this hand or by their own."""
        family = self.children()
        self.process.kill()
        self.process.wait()
        for child in family if children else ():
            with suppress(psutil.NoSuchProcess):
                child.kill()
        wait_until(lambda: all(map(_is_gone, family)))


def _is_gone(process):
    """An orphan stays a zombie where nothing reaps it. Its files are closed when its other threads have ended."""
    try:
        return process.status() == psutil.STATUS_ZOMBIE and process.num_threads() <= 1
    except psutil.NoSuchProcess:
        return True


class Hold:
    """No process gets past the backward pass of this step until it is released, or is sent a signal."""

    def __init__(self, folder, step):
        self._path = folder / str(step)
        self._path.touch()

    def reached(self, *commands, count=1):
        """The ids of the processes that are held, once there are so many."""

        def held():
            return [int(path.name.partition("-")[2]) for path in self._path.parent.glob(f"{self._path.name}-*")]

        wait_until(lambda: len(held()) >= count, *commands)
        return held()

    def release(self):
        self._path.unlink()


class Running:
    """Starts commands, and leaves none behind."""

    def __init__(self, folder):
        self._folder, self._commands = folder, []

    def hold(self, step):
        return Hold(self._folder, step)

    def start(self, arguments, **environment):
        paths = filter(None, [str(Path(__file__).with_name("holding")), os.environ.get("PYTHONPATH")])
        holds = {"PYTHONPATH": os.pathsep.join(paths), "TEST_HOLDS": str(self._folder)}
        self._commands.append(Command(arguments, holds | environment))
        return self._commands[-1]

    def close(self):
        for command in self._commands:
            command.kill()
