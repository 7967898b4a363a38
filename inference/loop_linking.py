"""A Numba pipeline for functions that only compiled code calls.

Numba optimises and emits a function again in every caller above it. These get only its passes over a single function,
without which their loops do not vectorise. The outermost loop does the rest once.
"""

from typing import Any

from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler


class _Unemitted(JITCodeLibrary):
    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True


class LinkOnly(Compiler):
    def compile_extra(self, func: Any) -> Any:
        state: Any = self.state
        state.library = _Unemitted(state.targetctx.codegen(), func.__qualname__)  # type: ignore[no-untyped-call]
        state.flags.no_compile = True
        compiled = super().compile_extra(func)  # type: ignore[no-untyped-call]
        # Callers look the code up by its entry point, which must be a built-in and is never called.
        entry_point = state.library.__sizeof__
        state.targetctx.insert_user_function(entry_point, compiled.fndesc, [state.library])
        return compiled._replace(entry_point=entry_point)
