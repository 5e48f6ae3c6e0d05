"""The ways in which people write a forward and a backward pass, all brought to one form.

    outputs, vjp = convention(forward, backward, arguments)
    gradients = vjp(an upstream gradient for each output)

`arguments()` gives fresh copies of the arguments, which either pass may change as it likes.
"""

import inspect
import itertools
from collections.abc import Callable, Collection, Sequence
from typing import Any

import numpy as np

from minigrad import backend
from minigrad.check.nested import contents
from minigrad.check.source import CRASHES, argument_names

Arguments = Callable[[], list[Any]]
Passes = tuple[Sequence[Any], Callable[[tuple], Any]]
Convention = Callable[[Callable, Any, Arguments], Passes]


def with_arguments(forward: Callable, backward: Callable, arguments: Arguments) -> Passes:
    """out = forward(x, W), and backward(grad, x, W). A tuple of outputs gets a tuple as grad."""
    out = forward(*arguments())
    is_tuple = isinstance(out, tuple)
    return several(out), lambda grads: backward(grads if is_tuple else grads[0], *arguments())


def with_cache(forward: Callable, backward: Callable, arguments: Arguments) -> Passes:
    """out, cache = forward(x, W), and backward(dout, cache), as in CS231n."""
    *outputs, cache = several(forward(*arguments()))
    if not outputs:
        raise TypeError("it must return (out, cache), since the backward pass takes a cache")
    if "cache" in argument_names(backward, 1)[0]:
        return outputs, lambda grads: backward(cache, *grads)
    return outputs, lambda grads: backward(*grads, cache)


def with_spread_cache(forward: Callable, backward: Callable, arguments: Arguments) -> Passes:
    """out, cache = forward(x, W), and backward(dout, *cache)."""
    *outputs, cache = forward(*arguments())
    return outputs, lambda grads: backward(*grads, *cache)


def with_state(forward: Callable, backward: Callable, arguments: Arguments) -> Passes:
    """out = layer.forward(x), and layer.backward(dout): the layer keeps what it needs."""
    return several(forward(*arguments())), lambda grads: backward(*grads)


def with_gradients(loss: Callable, backward: None, arguments: Arguments) -> Passes:
    """loss, dW, db = loss(W, b, ...), as in CS224N: its upstream gradient is always 1."""
    results = several(loss(*arguments()))
    return results[:1], lambda grads: after_loss(results)


def after_loss(results: tuple) -> Any:
    """A loss's gradients follow it one by one, or together in a tuple or a dict."""
    return results[1] if len(results) == 2 else results[1:]


def convention_of(forward: Callable, backward: Callable | None, arguments: Arguments) -> Convention:
    """Tell from what `forward` returns and what `backward` accepts how the two fit together."""
    if backward is None:
        return with_gradients
    try:
        results = several(forward(*arguments()))
    except CRASHES:  # the check itself will report it
        return with_arguments
    takes_arguments = _accepts(backward, 1 + len(arguments()))
    names = argument_names(backward, 2 if len(results) == 1 else len(results))
    named = any("cache" in name for name in names)
    if len(results) == 1 and not takes_arguments:
        return with_state if _accepts(backward, 1) else with_cache if named else with_arguments
    if len(results) == 1 or not _accepts(backward, len(results)):
        return with_spread_cache if isinstance(results[-1], tuple) else with_arguments
    if named or not takes_arguments or is_cache(results[-1]):
        return with_cache
    # The last result is an array. Is it a cache, or one more output?
    works = [_works(way, forward, backward, arguments) for way in (with_arguments, with_cache)]
    return with_cache if works == [False, True] else with_arguments


def is_cache(result: Any) -> bool:
    return isinstance(result, tuple | dict | None)


def _accepts(function: Callable, count: int) -> bool:
    try:
        inspect.signature(function).bind(*range(count))
    except TypeError:
        return False
    except ValueError:  # written in C, with no signature
        pass
    return True


def _works(way: Convention, forward: Callable, backward: Callable, arguments: Arguments) -> bool:
    """Whether the backward pass can be called this way, and gives a gradient that fits."""
    try:
        outputs, vjp = way(forward, backward, arguments)
        found = vjp(tuple(backend.xp(out).ones(np.shape(out)) for out in outputs))
        return any(_fits(gradient, x) for gradient in contents(found) for x in arguments())
    except CRASHES:
        return False


def several(result: Any) -> tuple:
    return result if isinstance(result, tuple) else (result,)


def by_argument(found: Any, arguments: dict[str, Any], wanted: Collection[str]) -> dict[str, Any]:
    """Which argument each of the gradients that a backward pass returned is for.

    They come in the arguments' order, but may skip some: ids, options, data, or by mistake. We
    take the reading that covers most of the wanted arguments, and then the one that fits best.
    """
    if isinstance(found, dict):
        named = {name: g for name in arguments if (g := entry(found, name)) is not None}
        if named:
            return named
    is_one_list = isinstance(found, list) and len(found) > len(arguments)
    found = found if isinstance(found, tuple | list) and not is_one_list else [found]
    if len(found) > len(arguments):
        raise ValueError(f"{len(found)} gradients for {len(arguments)} arguments")

    def merit(names: tuple[str, ...]) -> tuple[int, int]:
        fitting = map(_fits, found, [arguments[name] for name in names])
        return sum(name in wanted for name in names), sum(fitting)

    best = max(itertools.combinations(arguments, len(found)), key=merit)
    return dict(zip(best, found, strict=True))


def entry(gradients: Any, key: Any) -> Any:
    """One gradient from a list or a dict of them, where W's may be called "W" or "dW"."""
    if isinstance(gradients, dict):
        return gradients.get(key, gradients.get(f"d{key}"))
    is_there = isinstance(gradients, list | tuple | np.ndarray) and key in range(len(gradients))
    return gradients[key] if is_there else None


def _fits(gradient: Any, x: Any) -> bool:
    if isinstance(x, dict | list):
        return isinstance(gradient, dict) == isinstance(x, dict) and not hasattr(gradient, "shape")
    return gradient is not None and getattr(gradient, "shape", ()) == getattr(x, "shape", ())
