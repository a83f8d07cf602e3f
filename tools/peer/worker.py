"""Runs cases in another process, which is replaced after any failure: a CUDA error spoils its process for good."""

import importlib
import multiprocessing
import signal
import traceback
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess
from typing import Any

LONGEST_REASON = 400


class WorkerError(Exception):
    pass


def serve(module: str, connection: Connection) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent ends it
    while True:
        try:
            function, arguments = connection.recv()
        except EOFError:
            return
        try:
            connection.send((getattr(importlib.import_module(module), function)(*arguments), None))
        except Exception as error:
            if not isinstance(error, ModuleNotFoundError | ValueError):
                traceback.print_exc()
            connection.send((None, " ".join(f"{type(error).__name__}: {error}".split())[:LONGEST_REASON]))


class Worker:
    def __init__(self, module: str) -> None:
        self.module = module
        self.process: BaseProcess | None = None

    def call(self, seconds: float, function: str, *arguments: Any) -> Any:
        """Raises WorkerError if the module's function raises, takes too long or kills its process."""
        if self.process is None:
            context = multiprocessing.get_context("spawn")
            self.connection, theirs = context.Pipe()
            self.process = context.Process(target=serve, args=(self.module, theirs))
            self.process.start()
            theirs.close()
        result, failure = None, f"no result within {seconds:g} s"
        try:
            self.connection.send((function, arguments))
            if self.connection.poll(seconds):
                result, failure = self.connection.recv()
        except (EOFError, OSError):
            self.process.join(1)
            failure = f"its process ended with status {self.process.exitcode}"
        if failure is not None:
            self.close()
            raise WorkerError(failure)
        return result

    def close(self, patience: float = 0) -> None:
        if self.process is not None:
            self.connection.close()
            self.process.join(patience)
            self.process.kill()
            self.process.join()
            self.process = None
