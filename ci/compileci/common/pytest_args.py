"""The one reader of pytest's arguments: which words are options, their values, and tests."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass

#: They choose among the collected tests. `-m` is not here: a suite may hide tests without it.
SELECTING = ("-k", "--deselect", "--ignore", "--ignore-glob")
#: They say where pytest is to write.
WRITING = ("--basetemp", "--junitxml", "--junit-xml", "--log-file", "--json-report-file", "--html")
#: The other options of pytest and its usual plugins whose value may look like a test's path.
_WITH_A_VALUE = (
    *("-m", "-c", "-p", "-o", "-r", "-n", "-W", "--config-file", "--confcutdir", "--rootdir"),
    *("--override-ini", "--doctest-glob", "--cov", "--cov-config", "--durations-path"),
)
#: They change nothing but what pytest prints or how it spreads the tests.
_HARMLESS = (
    *("-q", "-qq", "-v", "-vv", "-s", "-l", "-r", "-n", "-W", "--tb", "--durations", "--capture"),
    *("--color", "--full-trace", "--no-header", "--quiet", "--showlocals", "--verbose"),
)
_TAKES_A_VALUE = dict.fromkeys((*SELECTING, *WRITING, *_WITH_A_VALUE), True)
#: Short options without a value, which may stand in front of another, as in `-xk resize`.
_SHORT_FLAGS = "lqsvx"


@dataclass(frozen=True)
class Argument:
    """An option with its value, or a word that stands alone."""

    words: tuple[str, ...]
    #: Such as `-k` or `--ignore`. Empty for a word that stands alone.
    option: str = ""
    #: Whether it is a folder, a file or the id of tests to run.
    names_tests: bool = False

    @property
    def selects(self) -> bool:
        """Whether it may change which tests run. So may any option that is not known here."""
        return self.option not in (*WRITING, *_HARMLESS)


def looks_like_a_test(word: str) -> bool:
    """As far as the text alone can tell."""
    return "::" in word or word.endswith(".py")


def parse(
    words: Iterable[str],
    names_tests: Callable[[str], bool] = looks_like_a_test,
    more_options: Mapping[str, bool] | None = None,
) -> list[Argument]:
    """`more_options` says of further options whether they take a value.

    An unknown option, such as a project's own, takes the next word unless that names tests.
    """
    takes_a_value = {**_TAKES_A_VALUE, **(more_options or {})}
    rest, found = deque(words), []
    while rest:
        word = rest.popleft()
        if not word.startswith("-"):
            found.append(Argument((word,), names_tests=names_tests(word)))
            continue
        option, has_its_value = _option_in(word)
        if has_its_value or not rest:
            takes_next = False
        elif option in takes_a_value:
            takes_next = takes_a_value[option]
        else:
            takes_next = not (rest[0].startswith("-") or names_tests(rest[0]))
        found.append(Argument((word, rest.popleft()) if takes_next else (word,), option))
    return found


def joined(arguments: Iterable[Argument]) -> list[str]:
    """The words again."""
    return [word for argument in arguments for word in argument.words]


def for_one_test(arguments: Iterable[Argument]) -> list[str]:
    """What a rerun of a single test needs: neither the selection nor the files to write."""
    return joined(
        argument
        for argument in arguments
        if not (argument.names_tests or argument.option in (*SELECTING, *WRITING))
    )


def _option_in(word: str) -> tuple[str, bool]:
    """The option, and whether its value is in the same word."""
    if word.startswith("--"):
        return word.partition("=")[0], "=" in word
    letters = word[1:].lstrip(_SHORT_FLAGS)
    return (f"-{letters[0]}", len(letters) > 1) if letters else (word, True)
