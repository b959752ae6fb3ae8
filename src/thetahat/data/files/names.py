"""Column names that are found whatever their case and spacing."""

import unicodedata

from thetahat.errors import DataError, unknown

# In a formula these are functions, and a column called "c" must not stand in for one.
FORMULA_FUNCTIONS = ("C", "I", "Q")


def tidy(text: str) -> str:
    """Text with one spelling of each accent and single, plain spaces."""
    return " ".join(unicodedata.normalize("NFC", text).split())


class Names(list[str]):
    """A file's column names. An exact name comes first; failing that, case and spacing are ignored."""

    def _matches(self, name: object) -> list[str]:
        if not isinstance(name, str):
            return []
        exact = [own for own in self if own == name]
        if exact or name in FORMULA_FUNCTIONS:
            return exact
        return [own for own in self if tidy(own).casefold() == tidy(name).casefold()]

    def __contains__(self, name: object) -> bool:
        return bool(self._matches(name))

    def find(self, name: str) -> str:
        """The file's own spelling of a name."""
        matches = self._matches(name)
        if not matches:
            raise unknown("column", name, self)
        if len(matches) > 1:
            raise DataError(f"{len(matches)} columns are called {name!r}. Rename all but one.")
        return matches[0]
