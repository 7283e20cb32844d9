"""Runs the `tools.py` that lies beside a squad file."""

import importlib
import sys
import threading
import traceback
from hashlib import sha256
from pathlib import Path
from types import ModuleType

from comitia.errors import ComitiaError
from comitia.squad.base import Problem, SquadError
from comitia.squad.code import Code

_lock = threading.RLock()
_loaded: dict[Path, Code] = {}
# What each folder's tools.py imported from beside it, by module name.
_siblings: dict[str, Path] = {}


def load_code(folder: Path) -> Code:
    """Return the code in a folder's `tools.py`, which is run once in a process; none if there is no file."""
    path = folder.resolve() / "tools.py"
    with _lock:
        if path not in _loaded:
            if not path.is_file():
                return Code()
            try:
                _loaded[path] = Code.of(vars(_run(path)).values())
            except (Exception, SystemExit) as error:
                raise SquadError([_problem(error, path, folder)]) from error
        return _loaded[path]


def _run(path: Path) -> ModuleType:
    folder = path.parent
    # Two folders may each have a helpers.py, and each tools.py must get its own.
    for name, owner in list(_siblings.items()):
        top = name.partition(".")[0]
        if owner != folder and ((folder / f"{top}.py").is_file() or (folder / top).is_dir()):
            del _siblings[name]
            sys.modules.pop(name, None)
    # As a package it can also say `from . import helpers`.
    module = ModuleType(f"comitia_tools_{sha256(bytes(path)).hexdigest()[:12]}")
    module.__file__, module.__path__, module.__package__ = str(path), [str(folder)], module.__name__
    before = set(sys.modules)
    sys.modules[module.__name__] = module
    sys.path.insert(0, str(folder))
    importlib.invalidate_caches()
    try:
        exec(compile(path.read_bytes(), path, "exec"), vars(module))
    except BaseException:
        del sys.modules[module.__name__]
        raise
    finally:
        # The folder stays, for imports inside functions, but last, so that it hides no other package.
        sys.path.remove(str(folder))
        sys.path.append(str(folder))
        for name in set(sys.modules) - before:
            source = folder / name.partition(".")[0]
            file = Path(getattr(sys.modules[name], "__file__", None) or "")
            if file == source.with_suffix(".py") or file.is_relative_to(source):
                _siblings[name] = folder
    return module


def _problem(error: BaseException, path: Path, shown_folder: Path) -> Problem:
    places = [(frame.filename, frame.lineno) for frame in traceback.extract_tb(error.__traceback__)]
    reason = str(error) if isinstance(error, ComitiaError) else f"{type(error).__name__}: {error}"
    if isinstance(error, SyntaxError):
        places.append((error.filename or "", error.lineno))
        reason = f"{type(error).__name__}: {error.msg}"
    own = [(Path(file).name, line) for file, line in places if Path(file).parent == path.parent]
    name, line = own[-1] if own else (path.name, None)
    message = f"{reason.rstrip('.')}. The squads beside this file load once it runs."
    return Problem(message, (), str(shown_folder / name), line)
