"""From the text of functions to machine code in this process."""

import os
import threading
from collections.abc import Sequence
from typing import Any

import llvmlite.binding as llvm

from minigrad.compiler.cpu import llvm as language
from minigrad.compiler.cpu.llvm import Target

Recipe = tuple  # (a function that writes a Code, its arguments after the target)

_addresses: dict[Recipe, int] = {}
_lock = threading.Lock()


def module_for(recipes: Sequence[Recipe], target: Target, machine: Any) -> Any:
    """Our vectors are explicit, so a few cheap passes do. LLVM's full set takes far longer."""
    texts = [write(target, *args).text(f"f{i}") for i, (write, *args) in enumerate(recipes)]
    bits = 8 * target.vector_bytes
    attributes = f'nounwind "min-legal-vector-width"="{bits}" "prefer-vector-width"="{bits}"'
    module = llvm.parse_assembly("\n".join([*texts, f"attributes #0 = {{ {attributes} }}"]))
    module.triple, module.data_layout = target.triple, str(machine.target_data)
    passes = llvm.create_new_module_pass_manager()
    passes.add_sroa_pass()
    passes.add_instruction_combine_pass()
    passes.add_loop_rotate_pass()
    passes.add_simplify_cfg_pass()
    passes.run(module, llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options(1)))
    return module


def addresses(recipes: Sequence[Recipe]) -> list[int]:
    """Where each function's machine code is. One that has been made before is not made again."""
    with _lock:
        target = language.host()
        if new := [
            recipe for recipe in dict.fromkeys(recipes) if (target, recipe) not in _addresses
        ]:
            machine = target.machine()
            engine = llvm.create_mcjit_compiler(module_for(new, target, machine), machine)
            engine.finalize_object()
            for i, recipe in enumerate(new):
                _addresses[target, recipe] = engine.get_function_address(f"f{i}")
            engine.detach()  # so that the code is never freed, even at exit, under a running thread
        return [_addresses[target, recipe] for recipe in recipes]


def _unlock() -> None:
    global _lock
    _lock = threading.Lock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_unlock)
