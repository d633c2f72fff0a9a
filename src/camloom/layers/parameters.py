"""What a layer takes, as read from its reference's signature, and how its other functions are called."""

import inspect
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from typing import Any

import msgspec
import msgspec.inspect

from camloom.errors import LayerError, one_line, quoted, suggest
from camloom.runtime.checks import plain

RESERVED = ("out", "stream")
_SCALARS = (bool, int, float, str)
_KINDS = "int, float, bool, str, a tuple of numbers, or np.ndarray for a weight"
_EMPTY = inspect.Parameter.empty


class Parameters:
    """Inputs are positional. Weights are keyword-only arrays. Attributes are whatever has a scalar or tuple type."""

    def __init__(self, subject: str, reference: Callable[..., Any]) -> None:
        self._subject = subject
        self.inputs: list[str] = []
        self.weights: list[str] = []
        self.attributes: dict[str, Any] = {}  # their types
        self._defaults: dict[str, Any] = {}
        self._order = list(parameters := inspect.signature(reference).parameters)
        for name, parameter in parameters.items():
            if name in RESERVED or parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
                raise LayerError(f"{subject} takes {parameter}; name each argument, and none of them out or stream")
            self._sort(parameter, _annotation(parameter, reference))
        if not self.inputs or self._order[: len(self.inputs)] != self.inputs:
            raise LayerError(f"{subject} must take one or more arrays first, and then its attributes")

    def _sort(self, parameter: inspect.Parameter, kind: Any) -> None:
        name, default = parameter.name, parameter.default
        if kind is _EMPTY and isinstance(default, (*_SCALARS, tuple)):
            kind = type(default)
        if _is_attribute(kind):
            self.attributes[name] = kind
            self._defaults.update({} if default is _EMPTY else {name: default})
        elif default is _EMPTY and parameter.kind != parameter.KEYWORD_ONLY:
            self.inputs.append(name)
        elif default is _EMPTY and "ndarray" in str(kind).lower():
            self.weights.append(name)
        else:
            raise LayerError(f'{self._subject} takes "{parameter}"; annotate it as {_KINDS}, which has no default')

    @property
    def tensors(self) -> list[str]:
        """In the order of an ONNX node's inputs."""
        return self.inputs + self.weights

    def bind(self, args: Sequence[Any], keywords: Mapping[str, Any]) -> tuple[list[Any], dict[str, Any]]:
        """A call's tensors and its other arguments. Weights may also follow the inputs by position."""
        names = self.inputs + [name for name in self._order if name not in self.inputs]
        given = dict(zip(names, args, strict=False))
        if len(args) > len(names) or given.keys() & keywords.keys():
            raise LayerError(f"{self._subject} got too many arguments; it takes {', '.join(names)}")
        given.update(keywords)
        if missing := [name for name in self.tensors if name not in given]:
            raise LayerError(f'{self._subject} needs the array "{missing[0]}"')
        return [given.pop(name) for name in self.tensors], given

    def settle(self, given: Mapping[str, Any], *, strict: bool = True, partly: bool = False) -> dict[str, Any]:
        """Every attribute, in its declared type. Without `strict`, text and ONNX's integers are converted too.

        With `partly`, one that has no value is left out.
        """
        for name in given.keys() - self.attributes.keys():
            known = suggest(name, self.attributes) if self.attributes else "it has none"
            raise LayerError(f"{self._subject} has no attribute {quoted(name)}; {known}")
        settled = {}
        for name, kind in self.attributes.items():
            value, wanted = given.get(name, self._defaults.get(name, _EMPTY)), inspect.formatannotation(kind)
            if value is _EMPTY and partly:
                continue
            if value is _EMPTY:
                raise LayerError(f'{self._subject} needs the attribute "{name}", which is {wanted}')
            try:
                value = [plain(item) for item in value] if isinstance(value, list | tuple) else plain(value)
                settled[name] = msgspec.convert(value, kind, strict=strict)
            except msgspec.ValidationError:
                raise LayerError(f"{self._subject}: {name} is {quoted(value)}; it must be {wanted}") from None
            if value is None and self._defaults.get(name, _EMPTY) is not None:
                raise LayerError(f"{self._subject}: {name} is None, which ONNX cannot store unless it is the default")
        return settled

    def from_text(self, name: str, text: str) -> Any:
        """An attribute as it is typed in a shell. A tuple's items are parted by commas."""
        items = [item.strip() for item in text.strip("[]()").split(",") if item.strip()]
        for value in (text, items):
            with suppress(KeyError, msgspec.ValidationError):
                return msgspec.convert(value, self.attributes[name], strict=False)
        return text  # for `settle` to refuse


class Function:
    """One of a layer's functions. It gets the inputs by position, and by name only what it asks for."""

    def __init__(self, subject: str, function: Any, parameters: Parameters, extras: Collection[str] = ()) -> None:
        if not callable(function):
            raise LayerError(f"{subject} is {quoted(function)}; it must be a function")
        self.subject, self._function, self._parameters = subject, function, parameters
        self.wants = {*parameters.weights, *parameters.attributes}
        self.lacks_float16 = False
        self._positions = getattr(function, "nin", 0)  # a ufunc takes nothing by name
        if self._positions:
            return
        try:
            signature = inspect.signature(function)
        except (TypeError, ValueError):  # a compiled function, which has none
            return
        later = list(signature.parameters.values())[len(parameters.inputs) :]
        # A library's function with an optional `out` returns its result anyway.
        named = {each.name for each in later if each.name != "out" or each.default is _EMPTY}
        takes_all = any(each.kind == each.VAR_KEYWORD for each in signature.parameters.values())
        self.wants = (self.wants if takes_all else self.wants & named) | (named & {*extras})
        try:
            signature.bind(*parameters.inputs, **dict.fromkeys(self.wants))
        except TypeError as error:
            offered = ", ".join([*parameters.inputs, "*", *parameters.weights, *parameters.attributes, *extras])
            raise LayerError(f"{subject} cannot be called: {error}; it may take ({offered.rstrip(', *')})") from None

    def __call__(self, tensors: Sequence[Any], keywords: Mapping[str, Any]) -> Any:
        count = len(self._parameters.inputs)
        offered = {**dict(zip(self._parameters.weights, tensors[count:], strict=True)), **keywords}
        try:
            if self._positions:
                return self._function(*[*tensors, *map(keywords.get, self._parameters.attributes)][: self._positions])
            return self._function(*tensors[:count], **{name: offered[name] for name in self.wants})
        except Exception as error:  # the user's code
            raise LayerError(f"{self.subject} raised {type(error).__name__}: {one_line(error)}") from error


def _annotation(parameter: inspect.Parameter, owner: Any) -> Any:
    if isinstance(parameter.annotation, str):  # postponed; an array's type may not be importable at run time
        with suppress(Exception):
            return eval(parameter.annotation, getattr(inspect.unwrap(owner), "__globals__", {}))
    return parameter.annotation


def _is_attribute(kind: Any) -> bool:
    def fits(info: Any) -> bool:
        kinds = msgspec.inspect
        if isinstance(info, kinds.UnionType | kinds.TupleType):
            return all(map(fits, info.types if isinstance(info, kinds.UnionType) else info.item_types))
        if isinstance(info, kinds.VarTupleType | kinds.ListType):
            return isinstance(info.item_type, kinds.IntType | kinds.FloatType | kinds.AnyType)
        simple = kinds.BoolType, kinds.IntType, kinds.FloatType, kinds.StrType, kinds.LiteralType, kinds.NoneType
        return isinstance(info, simple)

    try:
        return fits(msgspec.inspect.type_info(kind))
    except (TypeError, ValueError):
        return False
