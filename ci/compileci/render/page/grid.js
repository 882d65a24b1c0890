// Draw the subject × cell grid. A square shows the worst of its tests.

const SQUARES_AT_ONCE = 4000;
const COLUMNS_ON_A_PHONE = 4;
const ROW_NOUN = data.hasSubjects ? "function" : "test";

const squareName = ({ row, cell }) => `${rowName(row)} in ${data.cells[cell].name}`;
const countSubjects = (rows) => rows.filter(({ row }) => row !== OTHER_TESTS).length;
/** Return whether a square passes in a cell that lacks results, one of which may be its failure. */
const passesSoFar = (square) => isAPass(square) && Boolean(data.cells[square.cell].lacks);

/** Count the marks or squares that fail, and those that fail or pass. Every fraction in the grid is this. */
function failingShare(items) {
  const failing = items.filter(isAFailure).length;
  return [failing, failing + items.filter(isAPass).length];
}

function squareButton(square) {
  const [failing, tested] = failingShare(square.marks);
  const share = isAFailure(square) && tested > 1 ? ` ${failing}/${tested}` : "";
  const counts = [...grouped(square.marks, wordsOf)].map(([words, alike]) => `${alike.length} × ${words}`);
  const why = ["uncompared", "unknown"].includes(square.state) && square.gap && textOf(square.gap);
  const doubt = passesSoFar(square) ? `, but ${data.cells[square.cell].lacks}` : "";
  const label = `${squareName(square)}: ${why || counts.join("; ")}${doubt}`;
  const attributes = { type: "button", class: doubt ? "unknown" : square.state, tabindex: -1, title: label, "aria-label": label };
  const text = signOf(...worstKinds(square.marks, square.state)) + (doubt && "?") + share;
  return el("button", { ...attributes, "data-square": `${square.row},${square.cell}` }, text);
}

/** Return one mark of each kind, among those that have a state. */
function worstKinds(marks, state) {
  return [...new Map(marks.filter((mark) => mark.state === state).map((mark) => [mark.kind, mark])).values()];
}

/** Make a cell's heading, whose total is that of the whole cell, whatever the filters. */
function columnHeading(cell) {
  const { name, build, lacks } = data.cells[cell];
  const own = squares.map((row) => row[cell]).filter(Boolean);
  const [failing, tested] = failingShare(own.filter(({ row }) => row !== OTHER_TESTS));
  const hasAProblem = data.notices.some(({ kind, cells }) => kind === "Incomplete" && cells.includes(name));
  const has = (state) => own.some((square) => square.state === state);
  const warning = has("blocks") ? "blocks" : (has("missing") || hasAProblem || lacks) && "incomplete";
  const label = `${name}, ${build}: ${failing} of ${count(tested, ROW_NOUN)} fail`;
  const lines = name.replace(/^compile-/, "").replaceAll("-", "\n");
  const tag = warning && el("span", { class: `tag ${has("blocks") ? "blocks" : "missing"}` }, warning);
  return el("th", { scope: "col", title: label }, wrappable(lines, 10), el("b", {}, `${failing}/${tested} fail`), tag);
}

/** Return the state, the sign and the words of each look that this run's grid has. */
const legendItems = cached(() => {
  const all = squares.flat();
  const looks = new Map(all.flatMap((square) => worstKinds(square.marks, square.state)).map((mark) => [wordsOf(mark), mark]));
  const order = ({ state, kind }) => rank(state) * 100 + Object.keys(KINDS).indexOf(kind);
  const items = [...looks.values()].sort((a, b) => order(a) - order(b)).map((look) => [look.state, signOf(look), wordsOf(look)]);
  return all.some(passesSoFar) ? [...items, ["unknown", "✓?", "passes so far, in a cell that lacks results"]] : items;
});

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
  const { rows } = view;
  if (!rows.length) return nothing(view.isFiltered ? "No result fits." : "There are no results.");
  const body = el("tbody");
  const size = Math.max(20, Math.floor(SQUARES_AT_ONCE / Math.max(view.columns.length, 10)));
  const more = inPages(body, rows, size, ({ row, inView }) => {
    const heading = rowHeading(rowName(row), row === OTHER_TESTS ? "soft" : "name");
    return el("tr", {}, heading, view.columns.map((cell) => el("td", {}, inView[cell] && squareButton(inView[cell]))));
  });
  addKeys(body, more);
  body.onclick = ({ target }) => target.dataset.square && open(squareAt(...target.dataset.square.split(",")));
  const corner = count(countSubjects(rows), ROW_NOUN);
  const head = el("thead", {}, el("tr", {}, el("th", { scope: "col" }, corner), view.columns.map(columnHeading)));
  const legend = legendItems().map(([state, text, words]) => el("li", {}, el("span", { class: `tag ${state}` }, text), ` ${words}`));
  const matrix = el("table", { class: "matrix" }, head, body);
  matrix.style.setProperty("--columns", view.columns.length);
  matrix.style.setProperty("--columns-in-view", Math.min(view.columns.length, COLUMNS_ON_A_PHONE));
  const sideways = `Scroll sideways for all ${count(view.columns.length, "cell")}.`;
  return [
    el("ul", { class: "legend" }, legend),
    ...nothing("A fraction counts what fails, of all that was tested: tests in a square, and rows in a heading. Filters do not change it."),
    ...(view.columns.length > COLUMNS_ON_A_PHONE ? [el("p", { class: "soft on-a-phone" }, sideways)] : []),
    el("div", { class: "scroll" }, matrix),
    more,
  ];
}

/** Make the details of one square: its failures, graph breaks and tests. */
function squareBody(square) {
  const isHere = ({ cell, rows }) => cell === square.cell && rows.includes(square.row);
  const [failures, breaks, changes] = [causes, graphBreaks, news].map((entries) => entriesWith(entries, isHere));
  const tests = square.marks.filter(({ test }) => test !== NO_TEST).sort((a, b) => rank(a.state) - rank(b.state));
  const line = (mark) => el("li", {}, sign(mark), " ", el("code", {}, data.tests[mark.test]), el("span", { class: "soft" }, ` ${wordsOf(mark)}`));
  const others = "These tests have compiled no function, fail without compiling, or fail in one of several functions.";
  const remark = (heading, text) => el("p", {}, el("strong", {}, `${heading}: `), text);
  return [
    square.gap && remark(square.state === "unknown" ? "Whether a test calls it" : "Not compared", textOf(square.gap)),
    passesSoFar(square) && remark("Other tests may fail", data.cells[square.cell].lacks),
    square.row === OTHER_TESTS && el("p", {}, others),
    entryList(failures, (_, index) => index === 0),
    breaks.length && [el("h3", {}, "Graph breaks"), ...entryList(breaks, (_, index) => !failures.length && index === 0)],
    changes.length && [el("h3", {}, "Changes since the base"), ...entryList(changes, () => false)],
    tests.length && [el("h3", {}, "All its tests"), ...list(tests, 50, line, "ul")],
  ];
}
