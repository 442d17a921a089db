"""Find a piece of code wherever it has moved, and however it is now laid out or named."""

import re


def _pattern(code):
    """Blanks are free between tokens, and `$name` stands for any one name, or dotted names."""
    parts, seen = [], set()
    for token in re.findall(r"\$?\w+|\S", code):
        if token in seen:
            parts.append(f"(?P={token[1:]})")
        elif token[1:] and token[0] == "$":
            seen.add(token)
            parts.append(rf"(?<![\w.])(?P<{token[1:]}>[\w.]+)")
        else:
            parts.append(re.escape(token))
    return re.compile(r"\s*".join(parts))


def plant(fault, sources):
    """The path and the new text of the one source that has the fault's old code."""
    pattern = _pattern(fault.old)
    anchor = max(re.findall(r"(?<![$\w])\w+", fault.old), key=len, default="")
    candidates = {path: text for path, text in sources.items() if anchor in text}
    found = [(path, match) for path, text in candidates.items() for match in pattern.finditer(text)]
    if len(found) != 1:
        places = sorted({path.name for path, _ in found})
        raise LookupError(f"{fault.old!r} stands {len(found)} times {places}: update the fault")
    [(path, match)] = found
    new = re.sub(r"\$(\w+)", lambda name: match[name[1]], fault.new)
    return path, match.string[: match.start()] + new + match.string[match.end() :]


def read_sources(package):
    """The modules that the suite judges: the model, and the rules of [shadow]."""
    paths = [*(package / "guc").rglob("*.py"), *(package / "settings").rglob("*.py")]
    return {path: path.read_text(encoding="utf-8") for path in paths}
