"""Errors whose message is the whole story: entrances print them without a traceback."""


class WalshadowError(Exception):
    """The base of every error that this package raises on purpose."""


class SetupError(WalshadowError):
    """The call or the machine is at fault, not the configuration under test."""


class UnavailableError(SetupError):
    """A major cannot be had here. Unless it was asked for, its tests are skipped."""


class ServerError(WalshadowError):
    """A server did not do what it was asked. The message ends with its log's tail."""


class WaitTimeout(ServerError, TimeoutError):
    """A wait expired. The message says what was awaited and what was last seen."""
