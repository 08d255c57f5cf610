"""The one error that a command reports without a traceback."""


class CannotJudge(Exception):
    """A request could not be carried out, for the reason in the message. Commands exit with 2."""
