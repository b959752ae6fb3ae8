"""The library's advice, reworded so that it names options of the command."""

import ast
import re
import shlex
import sys

from thetahat.text import printable

SAME_NAME = "missing|kind|method|solver|prior|criterion|weight_kind"
PHRASES = {
    r"th\.Censored\(\*table\.ranges\(.*?\)\)": "--censored-cells",
    r"as th\.Censored\.left": "as censored, with --detected COLUMN or --censored-cells",
    r"For a 1/2 coding, compare with the code of an observed row": "Name the code of an event: --event COLUMN=CODE",
    r"th\.Censored\.right": "--event",
    r"th\.Censored\b(?![.(])": "--between LOW HIGH",
    r"; confint\(\) gives profile intervals": "; --intervals profile gives better ones",
    r"\bconfint\(\) gives": "--intervals profile gives",
    r"\btable\(\) has": "--csv has",
    r"\bgof\(\)": "--gof",
    r"th\.StudentT\(df=4\)": "--fix df=4",
    r"Give it as a number, an array or a column name": "Give it with --trials, as a number or a column",
    r"\bfamilies=": "--family",
    r"\b(trials|by|start|weights|prior)=(?=[ .,;)]|$)": r"--\1",
}


def _reading_option(match: re.Match[str]) -> str:
    option, value = match[1].replace("_", "-"), ast.literal_eval(match[2])
    if isinstance(value, bool):
        return f"--{option}" if value else f"--no-{option}"
    values = [",".join(map(str, value))] if option == "skip-lines" else value if isinstance(value, list) else [value]
    return " ".join(f"--{option}{'=' if str(one).startswith('-') else ' '}{shlex.quote(str(one))}" for one in values)


def _event_option(match: re.Match[str]) -> str:
    return f"--event {shlex.quote('='.join(map(ast.literal_eval, match.groups())))} (or --detected)"


def reworded(text: str) -> str:
    """Text in which, for one, missing='drop' has become --missing drop."""
    literal = r"""True|False|\d+|'(?:[^'\\\n]|\\.)*'|"(?:[^"\\\n]|\\.)*\""""
    text = re.sub(rf"read_table\((\w+)=(\[(?:(?:{literal})(?:, )?)+\]|{literal})\)", _reading_option, text)
    text = re.sub(rf"table\.equals\(({literal}), ({literal})\)", _event_option, text)
    text = re.sub(rf"""\b({SAME_NAME})=['"](\w+)['"]""", lambda m: f"--{m[1].replace('_', '-')} {m[2]}", text)
    for pattern, phrase in PHRASES.items():
        text = re.sub(pattern, phrase, text)
    return text


def say(message: str) -> None:
    """Write a remark or an error to standard error."""
    print("\n".join(map(printable, reworded(message).split("\n"))), file=sys.stderr)
