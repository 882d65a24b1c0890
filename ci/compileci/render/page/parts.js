// Make the small pieces that every section is built from. Text only ever becomes text nodes.

function count(number, noun, plural = `${noun}s`) {
  return `${number.toLocaleString("en")} ${number === 1 ? noun : plural}`;
}

/** Return a map from each key to the items that have it. */
function grouped(items, keyOf) {
  const groups = new Map();
  for (const item of items) {
    const key = keyOf(item);
    if (!groups.has(key)) groups.set(key, []);
    groups.get(key).push(item);
  }
  return groups;
}

function filled(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  for (const child of children.flat()) if (child) node.append(child);
  return node;
}

/** Split a text so that a name or path of more than `longest` letters wraps between its parts, and not within one. */
function wrappable(text, longest = 24) {
  const joints = /(?<=[a-z\d][._]+|[/:,=([])(?=[A-Za-z_]\S\S)|(?<=[a-z]{3})(?=[A-Z])/;
  const withBreaks = (name) => name.split(joints).flatMap((part, index) => [index && document.createElement("wbr"), part]);
  return text.split(new RegExp(`(\\S{${longest + 1},})`)).flatMap((piece, index) => (index % 2 ? withBreaks(piece) : piece));
}

function el(tag, attributes = {}, ...children) {
  const nodes = children.flat().flatMap((child) => (typeof child === "string" ? wrappable(child) : child));
  return filled(document.createElement(tag), attributes, nodes);
}

function preformatted(text) {
  return el("pre", { tabindex: 0 }, text);
}

/** Make a command line with a Copy button. The line is selected on focus, so that Ctrl+C copies it. */
function command(caption, text) {
  const line = el("pre", { class: "command", tabindex: 0 }, text);
  const select = () => getSelection().selectAllChildren(line);
  const button = el("button", { type: "button" }, "Copy");
  line.onfocus = select;
  button.onclick = () => {
    select();
    // Unlike navigator.clipboard, this also works on a page that is served over plain HTTP.
    button.textContent = document.execCommand("copy") ? "Copied" : "Press Ctrl+C";
  };
  button.onblur = () => (button.textContent = "Copy");
  return el("div", {}, el("h3", {}, caption), el("div", { class: "copyable" }, line, button));
}

/** Fill `parent` with the first items, and return a button that adds the next ones, as its `grow` does. */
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
  button.grow = grow;
  grow();
  return button;
}

function list(items, size, make, tag = "div") {
  const parent = el(tag);
  return [parent, inPages(parent, items, size, make)];
}

/** Make a `<details>` element, whose body is made only when it is first opened. */
function folded(summary, body, open = false) {
  const node = el("details", {}, el("summary", {}, summary));
  const fill = () => node.children.length > 1 || node.append(el("div", {}, body()));
  node.ontoggle = fill;
  node.open = open;
  if (open) fill();
  return node;
}

function rowHeading(name, kind = "name") {
  return el("th", { scope: "row", class: kind }, el("div", {}, name));
}

/** Make a table. Each value carries its column's name, which a narrow screen shows beside it. */
function table(columns, rows, size = 100) {
  const body = el("tbody");
  const value = (text, index) => el("td", { class: text.length > 24 ? "words" : "", "data-column": columns[index + 1] }, text);
  const more = inPages(body, rows, size, ([name, ...values]) => el("tr", {}, rowHeading(name), values.map(String).map(value)));
  const head = el("thead", {}, el("tr", {}, columns.map((name) => el("th", { scope: "col" }, name))));
  return [el("div", { class: "scroll", tabindex: 0 }, el("table", { class: "plain" }, head, body)), more];
}

function nothing(text) {
  return [el("p", { class: "soft" }, text)];
}
