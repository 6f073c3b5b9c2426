"""The failures that a user can act on. Each has a cause and, where there is one, a fix."""


class GatorpyError(Exception):
    """Something gatorpy could not do. `cli.main` prints it and picks the exit status."""

    def __init__(self, cause: str, *fixes: str) -> None:
        super().__init__("\n  ".join((cause, *fixes)))
        self.cause = cause
        self.fixes = fixes


class UsageError(GatorpyError):
    """The command line asks for something that makes no sense."""


class CaptureError(GatorpyError):
    """The input is missing, is not a capture, or is too new to read."""


class LaunchError(GatorpyError):
    """The workload could not be started. `status` is what a shell would return."""

    def __init__(self, status: int, cause: str, *fixes: str) -> None:
        super().__init__(cause, *fixes)
        self.status = status


class QueryError(CaptureError):
    """The SQL is wrong, or its engine failed."""
