// Zoom and search for a flame graph. Names reach the page only through textContent.
"use strict";
(() => {
  const byId = (id) => document.getElementById(id);
  const graph = JSON.parse(byId("graph").textContent);
  const { margin, row, letter, narrowest, top } = graph.sizes;
  const [layer, head, details, title] = ["boxes", "head", "details", "title"].map(byId);
  const svg = layer.ownerSVGElement;
  const names = graph.names.map(([text, where, isInlined, overall, short]) => {
    return { text, where, isInlined, overall, short, matches: false };
  });
  const boxes = graph.boxes.map(([name, depth, start, width, kind, figures]) => {
    return { name: names[name], depth, start, width, fill: graph.fills[kind], figures };
  });
  const [root] = boxes;
  const [SLACK, CONTROLS_WIDTH] = [1e-11, 400];
  const SCOPE = /^(…|\w+(<…>)?)::/;
  const fullTitle = title.textContent;
  const drawn = new WeakMap();
  let focus = root;

  function add(parent, tag, attributes = {}, text = "", space = svg.namespaceURI) {
    const element = document.createElementNS(space, tag);
    for (const [key, value] of Object.entries(attributes)) element.setAttribute(key, value);
    element.textContent = text;
    return parent.appendChild(element);
  }

  const controls = add(head, "foreignObject", { y: 6, width: CONTROLS_WIDTH, height: 30 });
  const html = (parent, tag, attributes, text) =>
    add(parent, tag, attributes, text, "http://www.w3.org/1999/xhtml");
  const result = add(head, "text", { id: "found", y: 50, "text-anchor": "end" });
  const bar = html(controls, "div", { style: "display:flex; gap:8px; padding:2px" });
  const reset = html(bar, "button", { id: "reset" }, "Reset zoom");
  const search = html(bar, "input", {
    id: "search",
    type: "search",
    placeholder: "Search for text, or a /pattern/",
    "aria-label": "Search",
    style: "flex:1",
  });

  const holds = (outer, inner) =>
    inner.start >= outer.start - SLACK &&
    inner.start + inner.width <= outer.start + outer.width + SLACK;
  // In the middle: both ends of a name tell it from its neighbours.
  function shortened(text, length) {
    if (text.length <= length) return text;
    const [letters, head] = [[...text], (length - 1) >> 1];
    return [...letters.slice(0, head), "…", ...letters.slice(head + 1 - length)].join("");
  }
  const percent = (part) => (part > 0 && part < 5e-5 ? "<0.01" : (100 * part).toFixed(2)) + "%";

  function draw() {
    const width = Math.max(600, innerWidth - 16); // less a scroll bar
    const inner = width - 2 * margin;
    const fresh = document.createDocumentFragment();
    let deepest = 0;
    for (const box of boxes) {
      const isCaller = box.depth < focus.depth;
      const size = isCaller ? inner : (box.width / focus.width) * inner;
      if (size < narrowest || !(isCaller ? holds(box, focus) : holds(focus, box))) continue;
      const x = margin + (isCaller ? 0 : ((box.start - focus.start) / focus.width) * inner);
      drawBox(fresh, box, x, size, isCaller);
      deepest = Math.max(deepest, box.depth);
    }
    layer.replaceChildren(fresh);
    svg.removeAttribute("viewBox");
    svg.setAttribute("width", width);
    svg.setAttribute("height", top + (deepest + 1) * row + margin);
    controls.setAttribute("x", width - margin - CONTROLS_WIDTH);
    result.setAttribute("x", width - margin);
    reset.style.visibility = focus === root ? "hidden" : "visible";
    fit(title, fullTitle, inner - CONTROLS_WIDTH + (focus === root ? 80 : 0));
    tell(null);
  }

  function drawBox(parent, box, x, size, isCaller) {
    const { name } = box;
    const y = top + box.depth * row;
    const styles = [isCaller && "caller", name.isInlined && "inlined", name.matches && "match"];
    const group = add(parent, "g", { class: styles.filter(Boolean).join(" ") });
    add(group, "title", {}, [shortened(name.text, 500), name.where, box.figures].filter(Boolean).join("\n"));
    const width = size - Math.min(1, size / 4);
    add(group, "rect", { x, y, width, height: row - 1, fill: box.fill });
    const letters = Math.floor((size - 6) / letter);
    if (letters >= 3) add(group, "text", { x: x + 3, y: y + 13 }, label(name, letters));
    drawn.set(group, box);
  }

  function label(name, letters) {
    let text = (name.text.length > letters && name.short) || name.text;
    while (text.length > letters && SCOPE.test(text)) text = text.replace(SCOPE, "");
    return shortened(text, letters);
  }

  function fit(element, text, room) {
    element.textContent = text;
    const part = room / element.getComputedTextLength();
    if (part < 1) element.textContent = shortened(text, Math.floor(text.length * part) - 1);
  }

  function tell(box) {
    const hint = "Click a box to zoom in, press Esc to go back, and / to search.";
    const describe = ({ name, figures }) => `${label(name, 80)}: ${figures}`;
    details.textContent = box ? describe(box) : `${describe(focus)}.   ${hint}`;
  }

  function matcher(query) {
    const [, pattern, flags] = query.match(/^\/(.+)\/(i?)$/) ?? [];
    if (!pattern) return (text) => text.toLowerCase().includes(query.toLowerCase());
    const expression = new RegExp(pattern, flags);
    return (text) => expression.test(text);
  }

  // A match inside another, as in recursion, must not count twice.
  function matchedPart() {
    let [covered, end] = [0, 0];
    for (const box of boxes.filter((one) => one.name.matches).sort((a, b) => a.start - b.start)) {
      covered += Math.max(0, box.start + box.width - Math.max(end, box.start));
      end = Math.max(end, box.start + box.width);
    }
    return names.reduce((most, name) => Math.max(most, name.matches ? name.overall : 0), covered);
  }

  function find() {
    const query = search.value.trim();
    for (const name of names) name.matches = false;
    try {
      const test = matcher(query);
      for (const name of query ? names.slice(1) : []) {
        name.matches = test(name.text) || test(name.where.replace(/^inlined, in /, ""));
      }
      const bound = graph.isWhole ? "" : "at least ";
      const part = matchedPart();
      const none = graph.isWhole ? "Nothing matches." : "None of the boxes here matches.";
      const some = `Matches: ${bound}${percent(part)} ${graph.whole}.`;
      result.textContent = query && (part ? some : none);
    } catch (error) {
      result.textContent = "That pattern is not valid.";
    }
    draw();
  }

  function zoom(box) {
    focus = box;
    draw();
    const y = top + box.depth * row - scrollY;
    if (y < 0 || y > innerHeight / 2) scrollBy(0, y - innerHeight / 3);
    if (box === root) scrollTo(0, 0);
  }

  const boxAt = (event) => drawn.get(event.target.parentNode);
  layer.addEventListener("click", (event) => zoom(boxAt(event) ?? focus));
  svg.addEventListener("mouseover", (event) => tell(boxAt(event)));
  svg.addEventListener("mouseleave", () => tell(null));
  reset.addEventListener("click", () => zoom(root));
  search.addEventListener("input", find);
  addEventListener("resize", draw);
  addEventListener("scroll", () => head.setAttribute("transform", `translate(0 ${scrollY})`));
  addEventListener("keydown", (event) => {
    const isTyping = document.activeElement === search;
    const searchKey = event.ctrlKey || event.metaKey ? "f" : !isTyping && "/";
    if (event.key === "Escape") {
      if (isTyping || focus === root) search.value = "";
      else zoom(root);
      search.blur();
      find();
    } else if (event.key === searchKey) {
      event.preventDefault();
      search.focus({ preventScroll: true });
      search.select();
    }
  });
  // From the page of the HTML export, which has the keyboard first.
  addEventListener("message", () => search.focus());

  svg.classList.add("live");
  draw();
})();
