// The kernel × cell grid. A square shows the worst of its tests.

const SQUARES_AT_ONCE = 4000;

/** By subject and cell, the number of results in each state. Worst rows first. */
function gridRows(view) {
  const rows = new Map();
  for (const [cell, test, state] of view.results) {
    const subject = data.subjectOf[test];
    if (!rows.has(subject)) rows.set(subject, { subject, squares: [], totals: data.states.map(() => 0) });
    const row = rows.get(subject);
    (row.squares[cell] ??= data.states.map(() => 0))[state]++;
    row.totals[state]++;
  }
  const worst = (row) => row.totals.findIndex(Boolean);
  const name = (row) => data.subjects[row.subject];
  return [...rows.values()].sort((a, b) => worst(a) - worst(b) || (name(a) < name(b) ? -1 : 1));
}

function square(subject, cell, counts) {
  if (!counts) return el("td");
  const worst = counts.findIndex(Boolean);
  const state = data.states[worst];
  const ran = counts.reduce((sum, n, index) => sum + (data.states[index] === "skipped" ? 0 : n), 0);
  const share = ["blocks", "missing", "excused"].includes(state) && ran > 1 ? ` ${counts[worst]}/${ran}` : "";
  const words = counts.flatMap((n, index) => (n ? `${n} × ${LOOKS[data.states[index]][1]}` : [])).join("; ");
  const label = `${data.subjects[subject]} in ${data.cells[cell].name}: ${words}`;
  const attributes = { type: "button", class: state, tabindex: -1, title: label, "aria-label": label };
  return el("td", {}, el("button", { ...attributes, "data-square": `${subject},${cell}` }, LOOKS[state][0] + share));
}

/** The grid is one stop for Tab, and the arrow keys move within it. */
function moveInGrid(event) {
  const step = { ArrowUp: [-1, 0], ArrowDown: [1, 0], ArrowLeft: [0, -1], ArrowRight: [0, 1] }[event.key];
  const from = event.target.closest("td");
  if (!step || !from) return;
  event.preventDefault();
  const rows = event.currentTarget.rows;
  let [row, column] = [from.parentNode.sectionRowIndex, from.cellIndex];
  for (let place; (place = rows[(row += step[0])]?.cells[(column += step[1])]); ) {
    const button = place.querySelector("button");
    if (button) return button.focus();
  }
}

function gridSection(view, open) {
  const rows = gridRows(view);
  if (!rows.length) return nothing("No result fits.");
  const columns = view.cells;
  const body = el("tbody");
  const size = Math.max(20, Math.floor(SQUARES_AT_ONCE / Math.max(columns.length, 10)));
  const more = inPages(body, rows, size, ({ subject, squares }) => {
    const name = data.subjects[subject];
    const heading = el("th", { scope: "row", class: "name", title: name }, name);
    return el("tr", {}, heading, columns.map((cell) => square(subject, cell, squares[cell])));
  });
  let stop = filled(body.querySelector("button"), { tabindex: 0 }, []);
  body.addEventListener("focusin", ({ target }) => {
    if (!target.dataset.square) return;
    stop.tabIndex = -1;
    stop = filled(target, { tabindex: 0 }, []);
  });
  body.onkeydown = moveInGrid;
  body.onclick = ({ target }) => target.dataset.square && open(...target.dataset.square.split(",").map(Number));
  const headings = columns.map((cell) => {
    const { name, build } = data.cells[cell];
    const lines = name.replace(/^compile-/, "").replaceAll("-", "\n");
    const states = rows.flatMap(({ squares }) => data.states[squares[cell]?.findIndex(Boolean)] ?? []);
    const passing = states.filter((state) => state === "passed" || state === "breaks").length;
    const tested = states.filter((state) => state !== "skipped").length;
    const label = `${name}, ${build}: ${passing} of ${tested} functions pass`;
    return el("th", { scope: "col", title: label, "aria-label": label }, lines, el("b", {}, `${passing}/${tested}`));
  });
  const head = el("thead", {}, el("tr", {}, el("th", { scope: "col" }, count(rows.length, "function")), headings));
  const legend = data.states.map((state) => el("li", {}, sign(state), ` ${LOOKS[state][1]}`));
  return [
    el("ul", { class: "legend" }, legend),
    el("div", { class: "scroll" }, el("table", { class: "matrix" }, head, body)),
    more,
  ];
}
