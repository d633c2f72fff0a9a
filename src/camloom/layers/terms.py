"""Stand-ins for numbers and arrays. A layer's Python functions compute with them, and so write C++."""

import math
from numbers import Integral, Real
from typing import Any

from camloom.errors import LayerError, quoted

_SUM, _PRODUCT, _ATOM = range(3)


class Term:
    """A C++ expression. Integers are 64 bits wide, and other numbers are doubles."""

    def __init__(self, text: str, whole: bool = True, binding: int = _ATOM) -> None:
        self.text, self.whole, self._binding = text, whole, binding
        self._ratio: tuple[Term, Term] | None = None

    @staticmethod
    def of(value: Any) -> "Term":
        if isinstance(value, Term):
            return value
        if isinstance(value, Integral):
            return Term(str(int(value)), True, _ATOM if int(value) >= 0 else _SUM)
        if isinstance(value, Real):
            text = repr(float(value)).replace("inf", "INFINITY").replace("nan", "NAN")
            return Term(text, False, _SUM if text[0] == "-" else _ATOM)
        raise LayerError(f"{quoted(value)} is not a number")

    def _within(self, binding: int) -> str:
        return self.text if self._binding >= binding else f"({self.text})"

    def _infix(self, sign: str, other: Any) -> "Term":
        right, binding = Term.of(other), _SUM if sign in "+-" else _PRODUCT
        neutral = "0" if sign in "+-" else "1"
        if right.text == neutral or (self.text == neutral and sign in "+*"):
            return self if right.text == neutral else right
        return Term(f"{self._within(binding)} {sign} {right._within(binding + 1)}", self.whole and right.whole, binding)

    def __add__(self, other: Any) -> "Term":
        return self._infix("+", other)

    def __sub__(self, other: Any) -> "Term":
        return self._infix("-", other)

    def __mul__(self, other: Any) -> "Term":
        return self._infix("*", other)

    def __truediv__(self, other: Any) -> "Term":
        quotient = Term(f"double({self.text})", False)._infix("/", other)
        quotient._ratio = (self, Term.of(other)) if self.whole and Term.of(other).whole else None
        return quotient

    def __floordiv__(self, other: Any) -> "Term":
        if not (self.whole and Term.of(other).whole):
            raise LayerError("// is translated only for integers")
        return Term(f"floorDiv({self.text}, {Term.of(other).text})")

    def __mod__(self, other: Any) -> "Term":
        return self - self // other * other

    def __neg__(self) -> "Term":
        return 0 - self

    def __floor__(self) -> "Term":
        return self._ratio[0] // self._ratio[1] if self._ratio else self if self.whole else self._refuse()

    def __ceil__(self) -> "Term":
        return -(-self._ratio[0] // self._ratio[1]) if self._ratio else self if self.whole else self._refuse()

    def __radd__(self, other: Any) -> "Term":
        return Term.of(other) + self

    def __rsub__(self, other: Any) -> "Term":
        return Term.of(other) - self

    def __rmul__(self, other: Any) -> "Term":
        return Term.of(other) * self

    def __rtruediv__(self, other: Any) -> "Term":
        return Term.of(other) / self

    def __rfloordiv__(self, other: Any) -> "Term":
        return Term.of(other) // self

    def __rmod__(self, other: Any) -> "Term":
        return Term.of(other) % self

    def _refuse(self, *_: object) -> Any:
        raise LayerError(f"{self.text} is not known until the engine runs, so it cannot be compared or converted")

    # Unlike a `Size`, it refuses == too: a branch on a size would be taken one way for every shape.
    __bool__ = __index__ = __int__ = __float__ = __eq__ = __ne__ = __lt__ = __le__ = __gt__ = __ge__ = _refuse

    def __repr__(self) -> str:
        return self.text


class TracedArray:
    """An input, a weight or a result. `rank_matters` once a function has looked at its axes."""

    def __init__(self, side: str, index: int, sizes: tuple[Any, ...] | None) -> None:
        self.pointer, self.dims, self._sizes = f"{side}puts[{index}]", f"{side}[{index}].dims", sizes
        self.rank_matters = False

    @property
    def size(self) -> Any:
        known = self._sizes is not None and all(isinstance(size, int) for size in self._sizes)
        return math.prod(self.shape) if known else Term(f"volume({self.dims})")

    @property
    def shape(self) -> tuple[Any, ...]:
        self.rank_matters = True
        sizes = enumerate(self._sizes or ())
        return tuple(size if isinstance(size, int) else Term(f"{self.dims}.d[{axis}]") for axis, size in sizes)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def __len__(self) -> int:
        raise LayerError("len() must give a plain integer; write shape[0] in its place")
