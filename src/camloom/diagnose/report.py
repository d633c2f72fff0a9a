"""What a check found."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Finding:
    """`kind` is one of the short names in docs/checking.md; `where` is the version or the output at fault."""

    kind: str
    where: str
    text: str


@dataclass(repr=False)
class Report:
    subject: str
    findings: list[Finding] = field(default_factory=list)
    passed: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    unchecked: list[str] = field(default_factory=list)  # each version that could not be run here, and why

    @property
    def ok(self) -> bool:
        """Everything ran, and is right."""
        return self.status == 0

    @property
    def status(self) -> int:
        """The command's exit status: 1 for a fault, or else 3 if something could not be run, or else 0."""
        return 1 if self.findings else 3 if self.unchecked else 0

    def __bool__(self) -> bool:
        return self.ok

    def extend(self, other: "Report") -> None:
        self.findings += other.findings
        self.passed += other.passed
        self.notes += other.notes
        self.unchecked += other.unchecked

    def rows(self) -> list[tuple[str, str]]:
        """Each line, after its label: wrong, unrun, ok or note."""
        wrong = [("wrong", f"{finding.where}: {finding.text}") for finding in self.findings]
        unrun = [("unrun", text) for text in self.unchecked]
        return wrong + unrun + [("ok", text) for text in self.passed] + [("note", text) for text in self.notes]

    def __repr__(self) -> str:
        verdict = "FAILED" if self.findings else "NOT CHECKED" if self.unchecked else "ok"
        lines = [f"  {label:7}{text}" for label, text in self.rows()]
        return "\n".join([f"{self.subject}: {verdict}", *lines])
