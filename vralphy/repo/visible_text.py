"""The part of an issue that GitHub shows. The person who labelled it has seen nothing else."""

import re

# Zero-width characters, and the tags that can spell a whole sentence unseen. Joiners stay, for scripts and emoji.
_INVISIBLE = re.compile("[\u200b\u2060-\u2064\ufeff\U000e0000-\U000e0fff]")
_CODE_SPAN = r"(?<![`\\])(?P<ticks>`+)(?!`)(?:[^\n]|\n(?!\s*\n)){1,2000}?(?<!`)(?P=ticks)(?!`)"
_ATTRIBUTE = r"""\s+[A-Za-z_:][\w.:-]*(?:\s*=\s*(?:"[^"]*"|'[^']*'|[^\s"'=<>`]+))?"""
_UNSEEN = (
    r"<!--(?:-?>|.*?-->)|<\?.*?\?>|<!\[CDATA\[.*?\]\]>|<![A-Za-z][^>]*>"
    rf"|<(?P<tag>[A-Za-z][\w-]*)(?P<attributes>(?:{_ATTRIBUTE})+)\s*/?>"
    r"|(?P<image>!\[)[^\]]*(?=\][(\[])"
    r"""|(?P<link>\]\([^\s)]*)\s+(?:"[^"]*"|'[^']*'|\([^)]*\))\s*(?=\))"""
)
_IN_HTML = re.compile(rf"{_UNSEEN}|<!--.*", re.DOTALL)  # a comment that is never closed hides all the rest
_IN_PROSE = re.compile(rf"(?P<kept>{_CODE_SPAN}|\\[<!])|{_UNSEEN}", re.DOTALL)


def visible(markdown: str) -> str:
    """Without comments, attributes, descriptions of images and links, and unused link definitions. Code stays whole."""
    from markdown_it import MarkdownIt  # slow to import

    text = _INVISIBLE.sub("", re.sub(r"\r\n?", "\n", markdown))
    lines = [f"{line}\n" for line in text.split("\n")]
    for block in MarkdownIt(options_update={"inline_definitions": True}).parse(text):
        start, end = block.map or (0, 0)
        source = "".join(lines[start:end])
        if block.type == "definition":
            label = block.meta["label"]
            is_used = text.lower().count(f"[{label.lower()}]") > text.lower().count(f"[{label.lower()}]:")
            source = (source if label.startswith("^") else f"[{label}]: {block.meta['url']}\n") if is_used else ""
        elif block.type in ("html_block", "inline"):
            source = (_IN_HTML if block.type == "html_block" else _IN_PROSE).sub(_seen_part, source)
        else:
            continue
        lines[start:end] = [source, *[""] * (end - start - 1)]
    return "".join(lines).strip("\n")


def _seen_part(found: re.Match[str]) -> str:
    parts = found.groupdict()
    if parts["tag"]:
        addresses = re.findall(r"""\s(?:href|src)\s*=\s*(?:"[^"\s]*"|'[^'\s]*')""", parts["attributes"])
        return f"<{parts['tag']}{''.join(addresses)}>"
    return parts.get("kept") or parts["image"] or parts["link"] or ""
