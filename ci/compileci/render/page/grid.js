// Draw the subject × cell grid. A square shows the worst of its tests.

const SQUARES_AT_ONCE = 4000;
const COLUMNS_ON_A_PHONE = 4;
const FAILING = ["blocks", "missing", "excused"];

/** Return the rows in view, worst first, each with its squares in view by cell. */
function gridRows(view) {
  const rows = new Map();
  for (const { row, cell } of view.marks) {
    if (!rows.has(row)) rows.set(row, { row, inView: [], worst: data.states.length });
    const found = rows.get(row);
    found.inView[cell] = squareAt(row, cell);
    found.worst = Math.min(found.worst, rank(found.inView[cell].state));
  }
  const isWorthARow = ({ row, worst }) => row !== OTHER_TESTS || view.isFiltered || FAILING.includes(data.states[worst]);
  return [...rows.values()].filter(isWorthARow).sort((a, b) => a.worst - b.worst || (rowName(a.row) < rowName(b.row) ? -1 : 1));
}

const squareName = ({ row, cell }) => `${rowName(row)} in ${data.cells[cell].name}`;

function squareButton(square) {
  const number = (state) => square.marks.filter((mark) => mark.state === state).length;
  const ran = square.marks.length - number("skipped") - number("uncompared");
  const share = FAILING.includes(square.state) && ran > 1 ? ` ${number(square.state)}/${ran}` : "";
  const counts = data.states.filter(number).map((state) => `${number(state)} × ${LOOKS[state].words}`);
  const why = square.state === "uncompared" && square.gap && `not compared: ${textOf(square.gap)}`;
  const label = `${squareName(square)}: ${why || counts.join("; ")}`;
  const attributes = { type: "button", class: square.state, tabindex: -1, title: label, "aria-label": label };
  return el("button", { ...attributes, "data-square": `${square.row},${square.cell}` }, LOOKS[square.state].sign + share);
}

/** Make a cell's heading, whose total is that of the whole cell, whatever the filters. */
function columnHeading(cell) {
  const { name, build } = data.cells[cell];
  const states = squares.map((row) => row[cell]?.state);
  const ofSubjects = states.filter((_, row) => row !== OTHER_TESTS);
  const passing = ofSubjects.filter((state) => state === "passed" || state === "breaks").length;
  const tested = passing + ofSubjects.filter((state) => FAILING.includes(state)).length;
  const hasAProblem = data.notices.some(({ kind, cells }) => kind === "Incomplete" && cells.includes(name));
  const worst = ["blocks", "missing"].find((state) => states.includes(state)) ?? (hasAProblem && "missing");
  const label = `${name}, ${build}: ${passing} of ${tested} pass`;
  const lines = name.replace(/^compile-/, "").replaceAll("-", "\n");
  return el("th", { scope: "col", title: label }, lines, el("b", {}, `${passing}/${tested}`), worst && sign(worst));
}

/**
 * Return the square that an arrow key leads to.
 * Left and right go on in the next row. Up and down take the nearest square of the next row.
 */
function neighbour(button, key) {
  const row = button.closest("tr");
  const buttons = (line) => [...(line?.querySelectorAll("button") ?? [])];
  if (key === "ArrowLeft" || key === "ArrowRight") {
    const around = [row.previousElementSibling, row, row.nextElementSibling].flatMap(buttons);
    return around[around.indexOf(button) + (key === "ArrowRight" ? 1 : -1)];
  }
  const distance = (other) => Math.abs(other.parentNode.cellIndex - button.parentNode.cellIndex);
  const next = key === "ArrowDown" ? row.nextElementSibling : row.previousElementSibling;
  return buttons(next).sort((a, b) => distance(a) - distance(b))[0];
}

/** Scroll a square into view, clear of the headings that stay at the top and at the left. */
function reveal(button) {
  const box = button.closest(".scroll");
  const name = button.closest("tr").firstElementChild;
  const isBeside = name.getBoundingClientRect().bottom > button.getBoundingClientRect().top + 2;
  const top = box.querySelector("thead").offsetHeight + (isBeside ? 0 : name.offsetHeight);
  box.style.scrollPadding = `${top}px 0 0 ${isBeside ? name.offsetWidth : 0}px`;
  button.parentNode.scrollIntoView({ block: "nearest", inline: "nearest" });
}

/** Make the grid one stop for Tab, and let the arrow keys move within it. */
function addKeys(body, more) {
  let stop = filled(body.querySelector("button"), { tabindex: 0 }, []);
  body.addEventListener("focusin", ({ target }) => {
    if (!target.dataset.square) return;
    stop.tabIndex = -1;
    stop = filled(target, { tabindex: 0 }, []);
    if (target.matches(":focus-visible")) reveal(target); // under a pointer it must stay where it is
  });
  body.onkeydown = (event) => {
    if (!event.key.startsWith("Arrow") || event.altKey || event.metaKey || !event.target.dataset.square) return;
    event.preventDefault();
    if (event.target.closest("tr") === body.lastElementChild && !more.hidden) more.grow();
    neighbour(event.target, event.key)?.focus({ preventScroll: true, focusVisible: true });
  };
}

function gridSection(view, open) {
  const rows = gridRows(view);
  if (!rows.length) return nothing(view.isFiltered ? "No result fits." : "There are no results.");
  const body = el("tbody");
  const size = Math.max(20, Math.floor(SQUARES_AT_ONCE / Math.max(view.columns.length, 10)));
  const more = inPages(body, rows, size, ({ row, inView }) => {
    const heading = rowHeading(rowName(row), row === OTHER_TESTS ? "soft" : "name");
    return el("tr", {}, heading, view.columns.map((cell) => el("td", {}, inView[cell] && squareButton(inView[cell]))));
  });
  addKeys(body, more);
  body.onclick = ({ target }) => target.dataset.square && open(squareAt(...target.dataset.square.split(",")));
  const corner = count(rows.filter(({ row }) => row !== OTHER_TESTS).length, data.hasSubjects ? "function" : "test");
  const head = el("thead", {}, el("tr", {}, el("th", { scope: "col" }, corner), view.columns.map(columnHeading)));
  const legend = data.states.map((state) => el("li", {}, sign(state), ` ${LOOKS[state].words}`));
  const matrix = el("table", { class: "matrix" }, head, body);
  matrix.style.setProperty("--columns", view.columns.length);
  matrix.style.setProperty("--columns-in-view", Math.min(view.columns.length, COLUMNS_ON_A_PHONE));
  const sideways = `Scroll sideways for all ${count(view.columns.length, "cell")}.`;
  return [
    el("ul", { class: "legend" }, legend),
    ...nothing("A square counts the tests that fail. A column's heading counts the rows that pass, of those that were tested."),
    ...(view.columns.length > COLUMNS_ON_A_PHONE ? [el("p", { class: "soft on-a-phone" }, sideways)] : []),
    el("div", { class: "scroll" }, matrix),
    more,
  ];
}

/** Make the details of one square: its failures, graph breaks and tests. */
function squareBody(square) {
  const view = { has: ({ cell, rows }) => cell === square.cell && rows.includes(square.row) };
  const [failures, breaks] = [inView(causes, view), inView(graphBreaks, view)];
  const tests = square.marks.filter(({ test }) => test !== NO_TEST).sort((a, b) => rank(a.state) - rank(b.state));
  const line = ({ test, state }) => el("li", {}, sign(state), " ", el("code", {}, data.tests[test]));
  const others = "These tests have compiled no function, or fail without compiling.";
  return [
    square.gap && el("p", {}, el("strong", {}, "Not compared: "), textOf(square.gap)),
    square.row === OTHER_TESTS && el("p", {}, others),
    entryList(failures, (_, index) => index === 0),
    breaks.length && [el("h3", {}, "Graph breaks"), ...entryList(breaks, (_, index) => !failures.length && index === 0)],
    tests.length && [el("h3", {}, "All its tests"), ...list(tests, 50, line, "ul")],
  ];
}
