"""The errors whose message is meant for the user."""

INTERRUPTED = 130  # the exit code that a shell gives after Ctrl-C


class CookbookError(RuntimeError):
    """A failure whose message names the cause. The command line exits 1."""


class UnavailableError(CookbookError):
    """This machine lacks what the job needs, such as a GPU or ncu. The command line exits 2."""


class UnsupportedError(CookbookError):
    """A kernel or baseline does not take these arguments. It is skipped, never timed."""


class BuildError(CookbookError):
    """The first line names the cause; the compiler's own messages follow."""
