"""What MkDocs adds to these pages: the README as the first, and the API reference."""

import inspect
import re
from pathlib import Path

from mkdocs.structure.files import File

import opsapi
from opsapi.analysis import comparison, diagnosis, evaluation
from opsapi.network import recording

README = Path(__file__).parent.parent / "README.md"

REFERENCE = {
    "opsapi": [opsapi],
    "results": [recording, comparison, diagnosis, evaluation],
    "ops": [opsapi.ops],
    "workloads": [opsapi.workloads],
    "quant": [opsapi.quant],
    "arrays": [opsapi.arrays],
    "backends": [opsapi.backends],
}


def entries(module):
    """List a module's functions, classes and errors, but not those of the top level."""
    found = []
    for name in getattr(module, "__all__", vars(module)):
        value = getattr(module, name)
        ours = (getattr(value, "__module__", None) or "").startswith("opsapi")
        is_class = inspect.isclass(value)
        defined = is_class or inspect.isfunction(value)
        listed = module is not opsapi and name in opsapi.__all__
        if ours and defined and not listed and not name.startswith("_"):
            order = is_class, is_class and issubclass(value, Exception), name
            found.append((order, f"::: {value.__module__}.{name}"))
    return [entry for _, entry in sorted(found)]


def on_files(files, config):
    pages = {"index.md": README.read_text(encoding="utf-8").replace("](docs/", "](")}
    for name, modules in REFERENCE.items():
        title = name.title() if modules[1:] else modules[0].__name__
        listed = (entry for module in modules for entry in entries(module))
        pages[f"api/{name}.md"] = "\n\n".join([f"# {title}", *listed])
    for path, text in pages.items():
        files.append(File.generated(config, path, content=text))


def on_page_markdown(markdown, **_):
    """Show a link to the rest of the repository as that file's path."""
    outside = r"\[([^]]+)\]\((?:\.\./)+((?:tests|examples|benchmarks)/[^)]*)\)"
    return re.sub(outside, r"\1 (`\2`)", markdown)
