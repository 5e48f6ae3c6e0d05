"""Write functions in LLVM's language, on vectors."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import llvmlite.binding as llvm
import numpy as np

BOOL, INT64, POINTER = np.dtype(bool), np.dtype(np.int64), np.dtype("V8")


class Target(NamedTuple):
    """A kind of processor."""

    triple: str
    cpu: str
    features: str

    @property
    def vector_bytes(self) -> int:
        flags = self.features.split(",")
        return 64 if "+avx512vl" in flags else 32 if "+avx2" in flags else 16

    @property
    def registers(self) -> int:
        return 16 if self.triple.startswith("x86") and self.vector_bytes < 64 else 32

    def lanes(self, dtype: np.dtype) -> int:
        return self.vector_bytes // dtype.itemsize

    def machine(self) -> Any:
        target = llvm.Target.from_triple(self.triple)
        return target.create_target_machine(cpu=self.cpu, features=self.features, opt=2, jit=True)


@functools.cache
def host() -> Target:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    features = ""
    with contextlib.suppress(RuntimeError):  # some systems don't tell
        features = llvm.get_host_cpu_features().flatten()
    return Target(llvm.get_process_triple(), llvm.get_host_cpu_name(), features)


@functools.cache
def type_name(dtype: np.dtype, lanes: int = 1) -> str:
    names = {"f4": "float", "f8": "double", "b1": "i1", "V8": "ptr"}
    scalar = names.get(dtype.str[1:], f"i{8 * dtype.itemsize}")
    return scalar if lanes == 1 else f"<{lanes} x {scalar}>"


def _suffix(dtype: np.dtype, lanes: int) -> str:
    """How the name of an intrinsic says which type it is for."""
    scalar = f"f{8 * dtype.itemsize}" if dtype.kind == "f" else type_name(dtype)
    return scalar if lanes == 1 else f"v{lanes}{scalar}"


def _arithmetic(floats: str, signed: str, unsigned: str = "") -> Callable[..., Term]:
    def method(self: Term, other: Any) -> Term:
        a, b = self.code.alike(self, other)
        name = {"f": floats, "i": signed}.get(a.dtype.kind, unsigned or signed)
        return a.code.emit(f"{name} {a}, {b.name}", BOOL if "cmp" in name else a.dtype, a.lanes)

    return method


class Term:
    """A number or a vector in the code that is being written. Its operators write more."""

    __slots__ = ("code", "dtype", "lanes", "name")

    def __init__(self, code: Code, name: str, dtype: np.dtype, lanes: int) -> None:
        self.code, self.name, self.dtype, self.lanes = code, name, dtype, lanes

    @property
    def type(self) -> str:
        return type_name(self.dtype, self.lanes)

    def __str__(self) -> str:
        return f"{self.type} {self.name}"

    __add__ = __radd__ = _arithmetic("fadd", "add")
    __mul__ = __rmul__ = _arithmetic("fmul", "mul")
    __sub__, __truediv__ = _arithmetic("fsub", "sub"), _arithmetic("fdiv", "")
    __floordiv__, __mod__ = _arithmetic("", "udiv"), _arithmetic("", "urem")  # of sizes
    __and__, __or__, __xor__ = (_arithmetic("", name) for name in ("and", "or", "xor"))
    __lshift__, __rshift__ = _arithmetic("", "shl"), _arithmetic("", "ashr", "lshr")
    __lt__ = _arithmetic("fcmp olt", "icmp slt", "icmp ult")
    __le__ = _arithmetic("fcmp ole", "icmp sle", "icmp ule")
    __gt__ = _arithmetic("fcmp ogt", "icmp sgt", "icmp ugt")
    __ge__ = _arithmetic("fcmp oge", "icmp sge", "icmp uge")
    equals, differs = _arithmetic("fcmp oeq", "icmp eq"), _arithmetic("fcmp une", "icmp ne")

    def __neg__(self) -> Term:
        if self.dtype.kind == "f":
            return self.code.emit(f"fneg {self}", self.dtype, self.lanes)
        return self.code.constant(0, self.dtype) - self

    def __invert__(self) -> Term:
        return self ^ (True if self.dtype == BOOL else np.array(-1).astype(self.dtype))

    def bits_as(self, dtype: Any) -> Term:
        dtype = np.dtype(dtype)
        return self.code.emit(
            f"bitcast {self} to {type_name(dtype, self.lanes)}", dtype, self.lanes
        )

    def astype(self, dtype: Any) -> Term:
        old, new = self.dtype, np.dtype(dtype)
        if new == BOOL:
            return self if old == BOOL else self.differs(0)
        if type_name(old) == type_name(new):
            return Term(self.code, self.name, new, self.lanes)
        wider = new.itemsize > old.itemsize or old == BOOL
        if "f" not in (old.kind, new.kind):
            name = "trunc" if not wider else "sext" if old.kind == "i" else "zext"
        elif old.kind == new.kind:
            name = "fpext" if wider else "fptrunc"
        else:
            name = {"if": "sitofp", "fi": "fptosi", "fu": "fptoui"}.get(
                old.kind + new.kind, "uitofp"
            )
        result = self.code.emit(f"{name} {self} to {type_name(new, self.lanes)}", new, self.lanes)
        # Out of range, a float has no integer. Any will do, if every use sees the same one.
        return self.code.emit(f"freeze {result}", new, self.lanes) if "fpto" in name else result

    def widened(self, lanes: int) -> Term:
        """The same number in every lane."""
        if self.lanes == lanes:
            return self
        if not self.name.startswith("%"):
            return Term(self.code, f"splat ({self})", self.dtype, lanes)
        vector = type_name(self.dtype, lanes)
        first = self.code.emit(f"insertelement {vector} poison, {self}, i32 0", self.dtype, lanes)
        return self.code.shuffle(first, first, [0] * lanes)

    def at(self, distance: Any) -> Term:
        """A pointer, moved on by so many bytes."""
        distance = self.code.term(distance, INT64)
        return self.code.emit(f"getelementptr i8, {self}, {distance}", POINTER, distance.lanes)


class Variable:
    """Something that a loop changes. LLVM keeps it in a register."""

    def __init__(self, first: Term) -> None:
        self.code, self.dtype, self.lanes = first.code, first.dtype, first.lanes
        self.pointer = self.code.allocate(first.type)
        self.set(first)

    def get(self) -> Term:
        return self.code.emit(
            f"load {type_name(self.dtype, self.lanes)}, {self.pointer}", self.dtype, self.lanes
        )

    def set(self, value: Term) -> None:
        self.code.lines.append(f"store {value}, {self.pointer}")


class Code:
    """One function."""

    def __init__(self, target: Target, *parameters: np.dtype) -> None:
        self.target, self.count = target, 0
        self.parameters = [Term(self, f"%p{i}", dtype, 1) for i, dtype in enumerate(parameters)]
        self.allocations: list[str] = []
        self.lines: list[str] = []

    def text(self, name: str) -> str:
        body = "\n".join([*self.allocations, *self.lines])
        parameters = ", ".join(map(str, self.parameters))
        return f"define void @{name}({parameters}) #0 {{\n{body}\nret void\n}}"

    def _name(self) -> str:
        self.count += 1
        return f"t{self.count}"

    def emit(self, instruction: str, dtype: np.dtype, lanes: int = 1) -> Term:
        name = f"%{self._name()}"
        self.lines.append(f"{name} = {instruction}")
        return Term(self, name, dtype, lanes)

    def allocate(self, type: str) -> Term:
        name = f"%{self._name()}"
        self.allocations.append(f"{name} = alloca {type}")
        return Term(self, name, POINTER, 1)

    # Values

    def constant(self, number: Any, dtype: Any = INT64) -> Term:
        number = np.array(number, dtype)
        text = (
            f"0x{number.astype('f8').view('u8'):016X}"
            if number.dtype.kind == "f"
            else str(int(number))
        )
        return Term(self, text, number.dtype, 1)

    def term(self, value: Any, dtype: np.dtype) -> Term:
        return value if isinstance(value, Term) else self.constant(value, dtype)

    def alike(self, *values: Any, lanes: int = 1) -> list[Term]:
        """Terms and Python numbers, as terms with one dtype and as many lanes."""
        terms = [value for value in values if isinstance(value, Term)]
        lanes = max([lanes, *(term.lanes for term in terms)])
        return [
            self.term(value, terms[0].dtype if terms else INT64).widened(lanes) for value in values
        ]

    def count_up(self, lanes: int, dtype: np.dtype = INT64) -> Term:
        return Term(
            self, f"<{', '.join(f'{type_name(dtype)} {i}' for i in range(lanes))}>", dtype, lanes
        )

    def first_lanes(self, count: Term, lanes: int) -> Term:
        """A mask."""
        limit = self.minimum(count, lanes).astype(np.int32)
        return self.count_up(lanes, limit.dtype) < limit

    def where(self, condition: Term, a: Any, b: Any) -> Term:
        a, b = self.alike(a, b, lanes=condition.lanes)
        return self.emit(f"select {condition}, {a}, {b}", a.dtype, a.lanes)

    def minimum(self, a: Any, b: Any) -> Term:
        return self.intrinsic("smin", a, b)

    def shuffle(self, a: Term, b: Term, order: Sequence[int]) -> Term:
        lanes = ", ".join(f"i32 {i}" for i in order)
        return self.emit(
            f"shufflevector {a}, {b}, <{len(order)} x i32> <{lanes}>", a.dtype, len(order)
        )

    def intrinsic(self, name: str, *args: Any) -> Term:
        x, *_ = terms = self.alike(*args)
        call = (
            f"call {x.type} @llvm.{name}.{_suffix(x.dtype, x.lanes)}({', '.join(map(str, terms))})"
        )
        return self.emit(call, x.dtype, x.lanes)

    def across_lanes(self, name: str, x: Term) -> Term:
        start, flags = (
            (f"{type_name(x.dtype)} 0.0, ", "reassoc")
            if name == "fadd"
            else ("", "nnan" * (name[0] == "f"))
        )
        function = f"@llvm.vector.reduce.{name}.{_suffix(x.dtype, x.lanes)}"
        return self.emit(f"call {flags} {type_name(x.dtype)} {function}({start}{x})", x.dtype)

    # Memory. A vector of pointers gathers or scatters, and a mask leaves some lanes out.

    def load(
        self, pointer: Term, dtype: np.dtype = INT64, lanes: int = 1, mask: Term | None = None
    ) -> Term:
        if dtype == BOOL:
            return self.load(pointer, np.dtype("u1"), lanes, mask).astype(BOOL)
        kind, align = type_name(dtype, lanes), dtype.itemsize
        if lanes == 1 or (mask is None and pointer.lanes == 1):
            return self.emit(f"load {kind}, {pointer}, align {align}", dtype, lanes)
        name, mask = self._masked("load", "gather", pointer, dtype, lanes, mask)
        return self.emit(
            f"call {kind} {name}({pointer}, i32 {align}, {mask}, {kind} zeroinitializer)",
            dtype,
            lanes,
        )

    def store(self, value: Term, pointer: Term, mask: Term | None = None) -> None:
        value = value.astype("u1") if value.dtype == BOOL else value
        align = value.dtype.itemsize
        if value.lanes == 1 or (mask is None and pointer.lanes == 1):
            return self.lines.append(f"store {value}, {pointer}, align {align}")
        name, mask = self._masked("store", "scatter", pointer, value.dtype, value.lanes, mask)
        self.lines.append(f"call void {name}({value}, {pointer}, i32 {align}, {mask})")

    def _masked(
        self, one: str, many: str, pointer: Term, dtype: np.dtype, lanes: int, mask: Any
    ) -> tuple:
        name, pointers = (one, "p0") if pointer.lanes == 1 else (many, f"v{lanes}p0")
        return f"@llvm.masked.{name}.{_suffix(dtype, lanes)}.{pointers}", mask or self.constant(
            1, BOOL
        ).widened(lanes)

    def prefetch(self, pointer: Term, write: bool = False, locality: int = 3) -> None:
        self.lines.append(
            f"call void @llvm.prefetch.p0({pointer}, i32 {int(write)}, i32 {locality}, i32 1)"
        )

    def words(self, pointer: Term) -> Iterator[Term]:
        """The 64-bit integers that a pointer points to, one after another."""
        return (self.load(pointer.at(8 * i)) for i in range(1 << 30))

    def to_pointer(self, address: Term) -> Term:
        return self.emit(
            f"inttoptr {address} to {type_name(POINTER, address.lanes)}", POINTER, address.lanes
        )

    # Control

    def call(self, function: Term, *args: Any) -> None:
        self.lines.append(
            f"call void {function.name}({', '.join(str(self.term(a, INT64)) for a in args)})"
        )

    @contextlib.contextmanager
    def only_if(self, condition: Term) -> Iterator[None]:
        name = self._name()
        self.lines.append(f"br {condition}, label %then{name}, label %end{name}\nthen{name}:")
        yield
        self.lines.append(f"br label %end{name}\nend{name}:")

    @contextlib.contextmanager
    def as_long_as(self, condition: Callable[[], Term]) -> Iterator[None]:
        name = self._name()
        self.lines.append(f"br label %test{name}\ntest{name}:")
        self.lines.append(f"br {condition()}, label %body{name}, label %end{name}\nbody{name}:")
        yield
        self.lines.append(f"br label %test{name}\nend{name}:")

    @contextlib.contextmanager
    def loop(self, start: Any, stop: Any, step: Any = 1) -> Iterator[Term]:
        counter = Variable(self.term(start, INT64))
        with self.as_long_as(lambda: counter.get() < stop):
            yield counter.get()
            counter.set(counter.get() + step)
