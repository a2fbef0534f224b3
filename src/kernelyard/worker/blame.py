"""Turns an exception into one line that points at the user's code, and logs the rest."""

import traceback
from pathlib import Path

MAX_LENGTH = 1000


def describe(error: BaseException) -> str:
    traceback.print_exception(error)
    places = [(frame.filename, frame.lineno) for frame in traceback.extract_tb(error.__traceback__)]
    message = str(error).strip()
    if isinstance(error, SyntaxError):
        places.append((error.filename or "", error.lineno))
        message = error.msg
    tree = Path.cwd()
    ours = [(Path(file), line) for file, line in places if tree in Path(file).parents]
    in_tree = [f"{file.relative_to(tree)}:{line}: " for file, line in ours]
    text = f"{in_tree[-1] if in_tree else ''}{type(error).__name__}: {message}"
    return text[:MAX_LENGTH].encode(errors="replace").decode()
