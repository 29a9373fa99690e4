"""The list of cases that ingot is known to fail, in expected_failures.txt."""

import re
from dataclasses import dataclass
from pathlib import Path

DEFAULT = "default"


@dataclass(frozen=True)
class Failure:
    kind: str  # refused, wrong, crashed, or, set by hand, borderline.
    message: str

    @staticmethod
    def of(error: str) -> "Failure":
        refusal = re.match(r"RuntimeError: ingot compile exited 1: |Error: ", error)
        kind = "refused" if refusal else "wrong" if error.startswith("AssertionError") else "crashed"
        message = error[refusal.end() :] if refusal else error.removeprefix("AssertionError: ")
        message = re.sub(r"^ingot: error: (model\.pt2: )?(the program uses .*? does not support: )?", "", message)
        return Failure(kind, re.split(r" at \S+\.py", message)[0][:100])

    def covers(self, other: "Failure") -> bool:
        return other.kind == ("wrong" if self.kind == "borderline" else self.kind)


class ExpectedFailures:
    """For one run's settings, such as "--core". Under other settings, the default's failures may happen or not."""

    def __init__(self, settings: str, path: Path) -> None:
        self.path = path
        self.heading, *parts = re.split(r"^\[(.*)\]\n", path.read_text(), flags=re.MULTILINE)
        self.sections = {
            title: {name: Failure(kind, text) for name, kind, text in re.findall(r"^(\S+) +(\w+) *(.*)", lines, re.M)}
            for title, lines in zip(parts[::2], parts[1::2], strict=True)
        }
        self.own = self.sections.setdefault(settings or DEFAULT, {})

    def covers(self, name: str, failure: Failure) -> bool:
        listed = self.own.get(name) or self.sections.get(DEFAULT, {}).get(name)
        return listed is not None and listed.covers(failure)

    def must_fail(self, name: str) -> bool:
        return name in self.own and self.own[name].kind != "borderline"

    def record(self, name: str, failure: Failure | None) -> None:
        if failure is None and self.must_fail(name):
            del self.own[name]
        elif failure is not None and not self.covers(name, failure):
            self.own[name] = failure

    def save(self) -> None:
        sections = [
            f"[{title}]\n"
            + "".join(f"{name}  {each.kind}  {each.message}".rstrip() + "\n" for name, each in sorted(listed.items()))
            for title, listed in self.sections.items()
            if listed
        ]
        self.path.write_text(self.heading + "\n".join(sections))
