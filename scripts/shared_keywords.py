"""For the API reference: a public function's docstring gains its shared keywords only when it is imported."""

from typing import Any

import griffe


class SharedKeywords(griffe.Extension):
    def on_function(self, *, func: griffe.Function, **_: Any) -> None:
        if func.docstring and any(one.callable_path == "rsdehaze.keywords.public" for one in func.decorators):
            func.docstring.value = griffe.dynamic_import(func.path).__doc__
