"""Reducing an issue or a comment to the text that GitHub shows.

Hidden text could carry instructions for the engine that the person who labelled the issue has never seen.
"""

import re

# Zero-width characters, and Unicode tag characters, which can spell a sentence unseen. Joiners stay, for emoji.
_INVISIBLE = re.compile("[\u200b\u2060-\u2064\ufeff\U000e0000-\U000e0fff]")
_CODE_SPAN = r"(?<![`\\])(?P<ticks>`+)(?!`)(?:[^\n]|\n(?!\s*\n)){1,2000}?(?<!`)(?P=ticks)(?!`)"
_ATTRIBUTE = r"""\s+[A-Za-z_:][\w.:-]*(?:\s*=\s*(?:"[^"]*"|'[^']*'|[^\s"'=<>`]+))?"""
# What a browser does not show: `<!-- comments -->` and the like, the attributes in `<a title="...">`,
# the description in `![description](url)`, and the title in `[text](url "title")`.
_UNSEEN = (
    r"<!--(?:-?>|.*?-->)|<\?.*?\?>|<!\[CDATA\[.*?\]\]>|<![A-Za-z][^>]*>"
    rf"|<(?P<tag>[A-Za-z][\w-]*)(?P<attributes>(?:{_ATTRIBUTE})+)\s*/?>"
    r"|(?P<image>!\[)[^\]]*(?=\][(\[])"
    r"""|(?P<link>\]\([^\s)]*)\s+(?:"[^"]*"|'[^']*'|\([^)]*\))\s*(?=\))"""
)
_IN_HTML = re.compile(rf"{_UNSEEN}|<!--.*", re.DOTALL)  # a comment that is never closed hides all the rest
_IN_PROSE = re.compile(rf"(?P<kept>{_CODE_SPAN}|\\[<!])|{_UNSEEN}", re.DOTALL)


def visible(markdown: str) -> str:
    """Drop comments, attributes, descriptions of images and links, and unused link definitions. Code stays whole."""
    from markdown_it import MarkdownIt  # slow to import

    text = _INVISIBLE.sub("", re.sub(r"\r\n?", "\n", markdown))
    lines = [f"{line}\n" for line in text.split("\n")]
    for block in MarkdownIt(options_update={"inline_definitions": True}).parse(text):
        start, end = block.map or (0, 0)
        source = "".join(lines[start:end])
        if block.type == "definition":
            label = block.meta["label"]
            is_used = text.lower().count(f"[{label.lower()}]") > text.lower().count(f"[{label.lower()}]:")
            is_footnote = label.startswith("^")
            if not is_used:
                source = ""
            elif not is_footnote:
                source = f"[{label}]: {block.meta['url']}\n"
        elif block.type == "html_block":
            source = _IN_HTML.sub(_seen_part, source)
        elif block.type == "inline":
            source = _IN_PROSE.sub(_seen_part, source)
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
