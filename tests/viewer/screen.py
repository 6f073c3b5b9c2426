"""Uses the viewer's page as a person does: by what is on the screen, the mouse and the keys."""

import re
from urllib.parse import parse_qsl, urlsplit

from tests.support.cli import PATIENCE_S, wait_for

_SETTLED = """async () => {
  await new Promise(requestAnimationFrame);
  return document.querySelector("#timeline").ariaBusy === "false"
    && !document.querySelector("[aria-busy=true]")
    && !document.querySelector("#status").textContent.startsWith("Reading");
}"""
_COLUMN = """([x, top, height]) => {
  const canvas = document.querySelector("#lanes"), box = canvas.getBoundingClientRect();
  const at = [x - box.left, top - box.top, 1 / devicePixelRatio, height];
  const pen = canvas.getContext("2d");
  return [...pen.getImageData(...at.map((one) => Math.round(one * devicePixelRatio))).data];
}"""
_FLAME_ROW = 19


class Screen:
    """`view` is the stretch of time that the test expects to be in view, in seconds."""

    def __init__(self, page):
        self.page, self.view = page, None
        page.set_default_timeout(PATIENCE_S * 250)

    def open(self, url, view=None):
        self.view = view
        self.page.goto(url)
        return self.settle()

    def settle(self):
        wait_for(lambda: self.page.evaluate(_SETTLED))
        return self

    def text(self, selector):
        return self.page.locator(selector).inner_text()

    def press(self, *keys):
        for key in keys:
            self.page.keyboard.press(key)
        return self.settle()

    def button(self, name):
        """By the first words of its name."""
        return self.page.get_by_role("button", name=re.compile(rf"^{name}( |$)")).first

    def click(self, name, **options):
        self.button(name).click(**options)
        return self.settle()

    def url(self):
        return dict(parse_qsl(urlsplit(self.page.evaluate("location.href")).fragment))

    def functions(self):
        """The table's own share of each function that has one, from top to bottom."""
        # In one look, since a live table can be drawn anew between two.
        cells = self.page.locator("#function-rows :is(.name, .number)").all_text_contents()
        rows = zip(cells[::2], cells[1::2], strict=True)
        return {name: share for name, share in rows if share != "0.0%"}

    def x(self, time):
        box, (start, end) = self.page.locator("#lanes").bounding_box(), self.view
        return box["x"] + box["width"] * (time - start) / (end - start)

    def lane(self, name, nth=0):
        label = self.page.locator("#labels .row:not(.group) .label", has_text=name).nth(nth)
        label.scroll_into_view_if_needed()
        return label.bounding_box()

    def hover(self, name, time, nth=0):
        """The tooltip's title."""
        box = self.lane(name, nth)
        return self._tip(self.x(time), box["y"] + box["height"] / 2)

    def column(self, name, time, nth=0):
        """The colours of the pixels that a lane paints at one moment, from the top; None for
        each that it leaves bare."""
        box = self.lane(name, nth)
        data = self.page.evaluate(_COLUMN, [self.x(time), box["y"], box["height"]])
        pixels = [bytes(data[at : at + 4]) for at in range(0, len(data), 4)]
        return [f"#{pixel[:3].hex()}" if pixel[3] > 127 else None for pixel in pixels]

    def color(self, name):
        script = "(name) => getComputedStyle(document.body).getPropertyValue(name)"
        return self.page.evaluate(script, f"--{name}")

    def drag(self, start, end):
        y = self.page.locator("#lanes").bounding_box()["y"] + 30
        self.page.mouse.move(self.x(start), y)
        self.page.mouse.down()
        self.page.mouse.move(self.x(end), y, steps=2)
        self.page.mouse.up()
        return self.settle()

    def box(self, depth, across):
        """Points at the flame graph, a part of the way across, and gives the name there."""
        box = self.page.locator("#boxes").bounding_box()
        return self._tip(box["x"] + across * box["width"], box["y"] + (depth + 0.5) * _FLAME_ROW)

    def _tip(self, x, y):
        self.page.mouse.move(x, y)
        self.page.evaluate("new Promise(requestAnimationFrame)")
        return self.text("#tooltip b") if self.page.locator("#tooltip").is_visible() else None
