"""The threads that run a program, and the native code by which they share out its phases.

The calling thread posts each phase to the helpers, does its own part, and then does any part that
no helper has claimed. So a helper that is asleep, or has no core to run on, holds nobody up.
"""

import ctypes
import functools
import os
import sys
import threading
from collections.abc import Callable

import numpy as np

from minigrad import cores
from minigrad.compiler.cpu import jit
from minigrad.compiler.cpu.llvm import BOOL, INT64, POINTER, Code, Target, Term, Variable
from minigrad.compiler.layouts import DATA_POINTER, address

IDLE, POSTED, CLAIMED = range(3)
MAILBOX = 16  # words for each thread: its state, its phase and its frame, in cache lines of its own
SPINS, YIELDS = 200, 5000  # how long a thread looks for work: at once, and then giving up its core

# A frame has, in words: whether it finished, its phases and their number, where the scratch
# memory starts in the last array and its bytes for each thread, the number of arrays, and those.
FRAME = 6
# A phase has: its calls and their number, its threads, and the array and offset of a condition.
PHASE = 5


def _yield_address() -> int:
    function = (
        vars(ctypes)["windll"].kernel32.SwitchToThread
        if sys.platform == "win32"
        else ctypes.CDLL(None).sched_yield
    )
    return ctypes.cast(function, ctypes.c_void_p).value or 0


def _state(code: Code, mailbox: Term) -> Term:
    return code.emit(f"load atomic i64, {mailbox} acquire, align 8", INT64)


def _set_state(code: Code, mailbox: Term, state: int) -> None:
    code.lines.append(f"store atomic i64 {state}, {mailbox} release, align 8")


def _claim(code: Code, mailbox: Term) -> Term:
    pair = code.emit(f"cmpxchg {mailbox}, i64 {POSTED}, i64 {CLAIMED} acq_rel acquire", INT64)
    return code.emit(f"extractvalue {{i64, i1}} {pair.name}, 1", BOOL)


def _pause(code: Code, waited: Variable, give_way: Term) -> None:
    waited.set(waited.get() + 1)
    if code.target.triple.startswith("x86"):
        code.lines.append("call void @llvm.x86.sse2.pause()")
    with code.only_if(waited.get() > SPINS):
        code.call(give_way)


def _do_part(code: Code, phase: Term, frame: Term, part: Term) -> None:
    """A call's record has its function, its threads and its extent, and then its arguments."""
    bases, calls = frame.at(8 * FRAME), code.load(phase, POINTER)
    arena = code.load(bases.at(8 * (code.load(frame.at(40)) - 1)), POINTER)
    scratch = arena.at(code.load(frame.at(24)) + part * code.load(frame.at(32)))
    with code.loop(0, code.load(phase.at(8))) as i:
        record = code.load(calls.at(8 * i), POINTER)
        parts, extent = code.load(record.at(8)), code.load(record.at(16))
        with code.only_if(part < parts):
            share = extent * part // parts, extent * (part + 1) // parts
            code.call(code.load(record, POINTER), record.at(24), bases, *share, part, scratch)


def write_run(target: Target) -> Code:
    """Run a frame's phases, unless a condition of one is false."""
    code = Code(target, POINTER, POINTER, POINTER)
    frame, mailboxes, give_way = code.parameters
    with code.loop(0, code.load(frame.at(40))) as i:  # from the array objects to their data
        slot = frame.at(8 * (i + FRAME))
        code.store(code.load(code.load(slot, POINTER).at(DATA_POINTER)), slot)
    going = Variable(code.constant(1, BOOL))
    _set_state(code, mailboxes, POSTED)  # the caller's own state says that a program is running
    with code.loop(0, code.load(frame.at(16))) as i:
        phase = code.load(frame.at(8), POINTER).at(8 * PHASE * i)
        condition = code.load(frame.at(8 * (code.load(phase.at(24)) + FRAME)), POINTER).at(
            code.load(phase.at(32))
        )
        going.set(going.get() & code.load(condition, BOOL))
        parts = code.where(going.get(), code.load(phase.at(16)), 0)
        with code.loop(1, parts) as part:
            mailbox = mailboxes.at(8 * MAILBOX * part)
            code.store(phase, mailbox.at(8))
            code.store(frame, mailbox.at(16))
            _set_state(code, mailbox, POSTED)
        with code.loop(0, parts) as part:
            mailbox, is_ours = mailboxes.at(8 * MAILBOX * part), Variable(part.equals(0))
            with code.only_if(part.differs(0) & _state(code, mailbox).equals(POSTED)):
                is_ours.set(_claim(code, mailbox))
            with code.only_if(is_ours.get()):
                _do_part(code, phase, frame, part)
                with code.only_if(part.differs(0)):
                    _set_state(code, mailbox, IDLE)
        with code.loop(1, parts) as part:
            waited = Variable(code.constant(0))
            with code.as_long_as(
                lambda: _state(code, mailboxes.at(8 * MAILBOX * part)).differs(IDLE)
            ):
                _pause(code, waited, give_way)
    _set_state(code, mailboxes, IDLE)
    code.store(going.get().astype(INT64), frame)
    return code


def write_serve(target: Target) -> Code:
    """A helper: do what is posted, until nothing has been for a while."""
    code = Code(target, POINTER, INT64, POINTER)
    mailboxes, part, give_way = code.parameters
    mailbox, waited = mailboxes.at(8 * MAILBOX * part), Variable(code.constant(0))
    with code.as_long_as(lambda: (waited.get() < YIELDS) | _state(code, mailboxes).differs(IDLE)):
        _pause(code, waited, give_way)
        with (
            code.only_if(_state(code, mailbox).equals(POSTED)),
            code.only_if(_claim(code, mailbox)),
        ):
            _do_part(
                code, code.load(mailbox.at(8), POINTER), code.load(mailbox.at(16), POINTER), part
            )
            _set_state(code, mailbox, IDLE)
            waited.set(code.constant(0))
    return code


class Team:
    """This process's helpers. They take one program at a time."""

    def __init__(self) -> None:
        native = ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * 3)
        self._run, self._serve = map(native, jit.addresses([(write_run,), (write_serve,)]))
        self.memory = np.zeros(MAILBOX * (cores.MOST + 2), np.int64)
        self.mailboxes = address(self.memory) + -address(self.memory) % (8 * MAILBOX)
        self.unshared = self.mailboxes + 8 * MAILBOX * cores.MOST  # for a program with no helper
        self.give_way, self.lock = _yield_address(), threading.Lock()
        self.helpers = 0
        self.asleep: list[threading.Lock] = []  # the lock that each waits on
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(self))  # a helper may still be spinning at exit

    def run(self, frame: int, threads: int) -> None:
        if threads == 1:
            return self._run(frame, self.unshared, self.give_way)
        with self.lock:
            while self.helpers < threads - 1:
                self.helpers += 1
                threading.Thread(
                    target=self._help, args=[self.helpers], name="minigrad", daemon=True
                ).start()
            while self.asleep:
                self.asleep.pop().release()
            self._run(frame, self.mailboxes, self.give_way)

    def _help(self, part: int) -> None:
        alarm = threading.Lock()
        alarm.acquire()
        while True:
            self._serve(self.mailboxes, part, self.give_way)
            self.asleep.append(alarm)
            alarm.acquire()


team: Callable[[], Team] = functools.cache(Team)

if hasattr(os, "register_at_fork"):  # a child inherits no threads, so it needs a team of its own
    os.register_at_fork(after_in_child=team.cache_clear)  # type: ignore[attr-defined]
