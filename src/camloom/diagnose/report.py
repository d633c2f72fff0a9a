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
    notes: list[str] = field(default_factory=list)  # among them, what could not be checked
    caveat: str = ""  # what an "ok" must not be read without

    @property
    def ok(self) -> bool:
        return not self.findings

    def __bool__(self) -> bool:
        return self.ok

    def extend(self, other: "Report") -> None:
        self.findings += other.findings
        self.passed += other.passed
        self.notes += other.notes

    def rows(self) -> list[tuple[str, str]]:
        """Each line, after its label: wrong, ok or note."""
        wrong = [("wrong", f"{finding.where}: {finding.text}") for finding in self.findings]
        return wrong + [("ok", text) for text in self.passed] + [("note", text) for text in self.notes]

    def __repr__(self) -> str:
        passes = f"ok, but {self.caveat}" if self.caveat else "ok"
        lines = [f"  {label:7}{text}" for label, text in self.rows()]
        return "\n".join([f"{self.subject}: {passes if self.ok else 'FAILED'}", *lines])
