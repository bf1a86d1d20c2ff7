"""Reads the words of an HTML report."""

from html.parser import HTMLParser


class _Text(HTMLParser):
    def __init__(self, id):
        super().__init__()
        self.id, self.tag, self.depth, self.parts = id, None, 0, []

    def handle_starttag(self, tag, attributes):
        if not self.depth and (("id", self.id) in attributes or tag == self.id):
            self.tag = tag
        self.depth += tag == self.tag and bool(self.depth or not self.parts)
        if self.depth and tag in ("li", "dd", "p"):
            self.parts.append("\0" if tag == "li" else " ")

    def handle_endtag(self, tag):
        self.depth -= bool(self.depth) and tag == self.tag

    def handle_data(self, data):
        if self.depth:
            self.parts.append(data)


def _read(page, id):
    parser = _Text(id)
    parser.feed(page)
    return "".join(parser.parts)


def words(page, id="body"):
    """The text of the first element that has this id or this tag."""
    return " ".join(_read(page, id).replace("\0", " ").split())


def entries(page, id):
    """The text of each entry in a list."""
    return [" ".join(entry.split()) for entry in _read(page, id).split("\0")[1:]]
