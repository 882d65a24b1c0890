"""Parse pytest's command line into options, their values, and the tests to run."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass

#: Options that choose among the collected tests. Not `-m`: without it, a suite may hide tests.
_SELECTING = ("-k", "--deselect", "--ignore", "--ignore-glob")
#: Options that say where pytest is to write.
_WRITING = ("--basetemp", "--junitxml", "--junit-xml", "--log-file", "--json-report-file", "--html")
#: The other options of pytest and its usual plugins whose value may look like a test's path.
_WITH_A_VALUE = (
    *("-m", "-c", "-p", "-o", "-r", "-n", "-W", "--config-file", "--confcutdir", "--rootdir"),
    *("--override-ini", "--doctest-glob", "--cov", "--cov-config", "--durations-path"),
    "--cov-report",
)
#: Options that change nothing but what pytest prints or how it spreads the tests.
_HARMLESS = (
    *("-q", "-qq", "-v", "-vv", "-s", "-l", "-r", "-n", "-W", "--tb", "--durations", "--capture"),
    *("--color", "--full-trace", "--no-header", "--quiet", "--showlocals", "--verbose"),
    *("--cov", "--cov-branch", "--cov-config", "--cov-report"),
)
_TAKES_A_VALUE = dict.fromkeys((*_SELECTING, *_WRITING, *_WITH_A_VALUE), True)
#: Short options without a value, which may stand in front of another, as in `-xk resize`.
_SHORT_FLAGS = "lqsvx"


@dataclass(frozen=True)
class Argument:
    """An option with its value, or a word that stands alone."""

    words: tuple[str, ...]
    #: The option's name, such as `-k` or `--ignore`. Empty for a word that stands alone.
    option: str = ""
    #: Whether the word is a folder, a file or the id of tests to run.
    names_tests: bool = False

    @property
    def selects(self) -> bool:
        """Return whether the argument may change which tests run, as any unknown option may."""
        return self.option not in (*_WRITING, *_HARMLESS)


def looks_like_a_test(word: str) -> bool:
    """Return whether a word is a test's id or file, as far as its text alone can tell."""
    return "::" in word or word.endswith(".py")


def parse(
    words: Iterable[str],
    names_tests: Callable[[str], bool] = looks_like_a_test,
    more_options: Mapping[str, bool] | None = None,
) -> list[Argument]:
    """Group the words of a command line into arguments.

    `more_options` says of further options whether they take a value. An unknown option, such as a
    project's own, takes the next word unless that names tests.
    """
    takes_a_value = {**_TAKES_A_VALUE, **(more_options or {})}
    remaining, arguments = deque(words), []
    while remaining:
        word = remaining.popleft()
        if not word.startswith("-"):
            arguments.append(Argument((word,), names_tests=names_tests(word)))
            continue
        option, has_its_value = _split_option(word)
        if has_its_value or not remaining:
            takes_next = False
        elif option in takes_a_value:
            takes_next = takes_a_value[option]
        else:
            takes_next = not (remaining[0].startswith("-") or names_tests(remaining[0]))
        arguments.append(Argument((word, remaining.popleft()) if takes_next else (word,), option))
    return arguments


def to_words(arguments: Iterable[Argument]) -> list[str]:
    """Turn arguments back into the words of a command line."""
    return [word for argument in arguments for word in argument.words]


def for_one_test(arguments: Iterable[Argument]) -> list[str]:
    """Return the words to rerun a single test with: no selection, and no files to write."""
    return to_words(
        argument
        for argument in arguments
        if not (argument.names_tests or argument.option in (*_SELECTING, *_WRITING))
    )


def _split_option(word: str) -> tuple[str, bool]:
    """Return the option in a word, and whether its value is in that word too."""
    if word.startswith("--"):
        return word.partition("=")[0], "=" in word
    letters = word[1:].lstrip(_SHORT_FLAGS)
    return (f"-{letters[0]}", len(letters) > 1) if letters else (word, True)
