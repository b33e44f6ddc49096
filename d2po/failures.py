"""How a command ends when it does not end well."""

from enum import IntEnum


class ExitCode(IntEnum):
    FAILED = 1
    """The job failed or was cancelled, or the dataset is invalid."""
    REFUSED = 2
    """The command or its request was wrong."""
    UNREACHABLE = 3
    GATE_MISSED = 4


class CommandError(Exception):
    def __init__(self, message: str, exit_code: ExitCode = ExitCode.REFUSED) -> None:
        super().__init__(message)
        self.exit_code = exit_code
