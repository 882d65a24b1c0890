// The data, and the small pieces that every section is built from. Text only ever becomes text nodes.

const data = JSON.parse(document.getElementById("data").textContent);

const LOOKS = {
  blocks: ["✕", "fails, and blocks"],
  missing: ["?", "did not run"],
  excused: ["△", "fails, but is excused"],
  breaks: ["◐", "passes with graph breaks"],
  passed: ["✓", "passes"],
  skipped: ["–", "skipped"],
};

/** One number for a test in a cell. */
const keyOf = (cell, test) => test * data.cells.length + cell;

function pairs(members) {
  return Array.from({ length: members.length / 2 }, (_, i) => members.slice(2 * i, 2 * i + 2));
}

function count(number, noun) {
  return `${number.toLocaleString("en")} ${noun}${number === 1 ? "" : "s"}`;
}

function filled(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  for (const child of children.flat()) if (child) node.append(child);
  return node;
}

function el(tag, attributes = {}, ...children) {
  return filled(document.createElement(tag), attributes, children);
}

function sign(state) {
  const [mark, words] = LOOKS[state];
  return el("span", { class: `tag ${state}`, role: "img", "aria-label": words }, mark);
}

function preformatted(text, kind = "") {
  return el("pre", { class: kind, tabindex: 0 }, text);
}

/** Fills `parent` with the first items, and returns a button that adds the next ones. */
function inPages(parent, items, size, make) {
  const button = el("button", { type: "button", class: "more" });
  let shown = 0;
  const grow = () => {
    const added = items.slice(shown, shown + size).map((item, index) => make(item, shown + index));
    shown += size;
    parent.append(...added);
    button.textContent = `Show more (${(items.length - shown).toLocaleString("en")} left)`;
    button.hidden = shown >= items.length;
    return added;
  };
  button.onclick = () => {
    const [first] = grow();
    if (button.hidden) filled(first, { tabindex: -1 }, []).focus();
  };
  grow();
  return button;
}

function list(items, size, make, tag = "div") {
  const parent = el(tag);
  return [parent, inPages(parent, items, size, make)];
}

/** Its body is made when it is first opened. */
function folded(summary, body, open = false) {
  const node = el("details", {}, el("summary", {}, summary));
  const fill = () => node.children.length > 1 || node.append(el("div", {}, body()));
  node.ontoggle = fill;
  node.open = open;
  if (open) fill();
  return node;
}

function table(columns, rows, size = 100) {
  const body = el("tbody");
  const more = inPages(body, rows, size, ([name, ...values]) =>
    el("tr", {}, el("th", { scope: "row", class: "name" }, name), values.map((v) => el("td", {}, String(v)))),
  );
  const head = el("thead", {}, el("tr", {}, columns.map((name) => el("th", { scope: "col" }, name))));
  return [el("div", { class: "scroll", tabindex: 0 }, el("table", {}, head, body)), more];
}

function nothing(text) {
  return [el("p", { class: "soft" }, text)];
}
