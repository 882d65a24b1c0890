// The filters, which live in the URL's fragment, and the drawing of what they let through.

const SHOWN = {
  blocking: ["blocks", "missing"],
  failing: ["blocks", "missing", "excused"],
  passing: ["breaks", "passed"],
  skipped: ["skipped"],
};
const form = document.getElementById("filters");
const dialog = document.getElementById("square");
const results = Array.from({ length: data.results.length / 3 }, (_, i) => data.results.slice(3 * i, 3 * i + 3));
const lowerTests = data.tests.map((id, test) => `${id} ${data.subjects[data.subjectOf[test]]}`.toLowerCase());
const [causeText, breakText] = [data.causes, data.breaks].map((groups) => {
  const texts = new Map();
  for (const group of groups) {
    const lower = group.text.toLowerCase();
    group.pairs = pairs(group.members).map((pair, place) => [...pair, place]);
    for (const key of group.pairs.map(([cell, test]) => keyOf(cell, test))) {
      texts.set(key, texts.has(key) ? `${texts.get(key)} ${lower}` : lower);
    }
  }
  return texts;
});

function viewOf({ q, show, cell: cellName }) {
  const words = q.toLowerCase().split(/\s+/).filter(Boolean);
  const cells = data.cells.flatMap(({ name }, cell) => (!cellName || name === cellName ? cell : []));
  const found = (cell, test) => {
    const key = keyOf(cell, test);
    const texts = [lowerTests[test], causeText.get(key), breakText.get(key)];
    const inCell = !cellName || cell === cells[0];
    return inCell && words.every((word) => texts.some((text) => text?.includes(word)));
  };
  const isShown = (cell, test, state) =>
    show === "breaks" ? breakText.has(keyOf(cell, test)) : !show || SHOWN[show].includes(data.states[state]);
  const kept = results.filter((result) => isShown(...result) && found(...result));
  const keys = show && new Set(kept.map(([cell, test]) => keyOf(cell, test)));
  return {
    results: kept,
    cells,
    isFiltered: Boolean(q || show || cellName),
    // A removed test has a finding but no result.
    has: (cell, test) => (keys ? keys.has(keyOf(cell, test)) : found(cell, test)),
    fitsText: (text) => words.every((word) => text.toLowerCase().includes(word)),
  };
}

function draw() {
  const view = viewOf(Object.fromEntries(new FormData(form)));
  const open = (subject, cell) => {
    const own = view.results.filter((result) => result[0] === cell && data.subjectOf[result[1]] === subject);
    dialog.querySelector("h2").textContent = `${data.subjects[subject]} in ${data.cells[cell].name}`;
    dialog.lastElementChild.replaceChildren(...squareBody(own));
    dialog.showModal();
  };
  const sections = {
    grid: gridSection(view, open),
    causes: causesSection(view),
    trend: trendSection(view),
    breaks: breaksSection(view),
    functions: functionsSection(view),
    cells: cellsSection(view),
  };
  for (const [id, nodes] of Object.entries(sections)) {
    const section = document.getElementById(id);
    section.hidden = !nodes;
    section.lastElementChild.replaceChildren(...(nodes ?? []));
  }
  const share = view.isFiltered ? `${view.results.length.toLocaleString("en")} of ` : "";
  document.getElementById("count").textContent = share + count(results.length, "result");
}

function readUrl() {
  const given = new URLSearchParams(location.hash.slice(1));
  for (const field of form.querySelectorAll("[name]")) {
    field.value = given.get(field.name) ?? "";
    if (field.selectedIndex < 0) field.value = ""; // a link from a run with other cells
  }
  draw();
}

function writeUrl() {
  const chosen = new URLSearchParams([...new FormData(form)].filter(([, value]) => value));
  history.replaceState(null, "", `#${chosen}`);
  draw();
}

function drawHeader() {
  const builds = [...new Set(data.cells.map(({ build }) => build).filter(Boolean))];
  const parts = [
    count(data.cells.length, "cell"),
    data.commit && `commit ${data.commit.slice(0, 12)}`,
    data.base && `base ${data.base.slice(0, 12)}`,
    builds.length > 2 ? count(builds.length, "build") : builds.join("; "),
  ];
  document.getElementById("context").textContent = parts.filter(Boolean).join(" · ");
  const notice = ({ kind, text, log }) =>
    el("div", {}, el("p", {}, el("strong", {}, `${kind}: `), text), log && preformatted(log));
  document.getElementById("notices").append(...list(data.notices, 5, notice));
  form.elements.cell.append(...data.cells.map(({ name }) => el("option", {}, name)));
}

drawHeader();
readUrl();
// Buttons and not links, because the fragment holds the filters.
for (const section of document.querySelectorAll("section:not([hidden])")) {
  const jump = el("button", { type: "button" }, section.dataset.short);
  jump.onclick = () => {
    section.focus({ preventScroll: true });
    section.scrollIntoView();
  };
  document.getElementById("jumps").append(jump);
}
form.oninput = writeUrl;
form.onreset = () => setTimeout(writeUrl);
form.onsubmit = (event) => event.preventDefault();
window.onhashchange = readUrl;
