// Draw the page, and keep the filters and the open square in the URL's fragment.

const form = document.getElementById("filters");
const dialog = document.getElementById("square");
const filters = () => new URLSearchParams([...new FormData(form)].filter(([, value]) => value));
const unfiltered = viewOf({ q: "" });
let drawnFor = null;

function draw() {
  if (drawnFor === String(filters())) return; // which keeps the focus, and what was unfolded
  drawnFor = String(filters());
  const view = drawnFor ? viewOf(Object.fromEntries(new FormData(form))) : unfiltered;
  const sections = {
    grid: gridSection(view, openSquare),
    causes: causesSection(view),
    news: newsSection(view),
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
  document.getElementById("count").textContent = describeCounts(view);
}

/** Count the rows, columns and entries that the page shows. */
function describeCounts(view) {
  const part = (size, ...nouns) => {
    const all = size(unfiltered);
    return all && (view.isFiltered ? `${size(view).toLocaleString("en")} of ` : "") + count(all, ...nouns);
  };
  const parts = [
    part(({ rows }) => countSubjects(rows), ROW_NOUN),
    view.rows.some(({ row }) => row === OTHER_TESTS) && rowName(OTHER_TESTS),
    part(({ columns }) => columns.length, "cell"),
    part(({ causes }) => causes.length, "cause of failure", "causes of failure"),
    part(({ breaks }) => breaks.length, "reason for graph breaks", "reasons for graph breaks"),
  ];
  return parts.filter(Boolean).join(", ");
}

/** Open a square, as an entry of its own in the browser's history, so that Back closes it. */
function openSquare(square) {
  const names = new URLSearchParams([...filters(), ["row", data.rows[square.row]], ["in", data.cells[square.cell].name]]);
  history.pushState({ isASquare: true }, "", `#${names}`);
  showSquare(square);
}

function showSquare(square) {
  dialog.querySelector("h2").textContent = squareName(square);
  dialog.lastElementChild.replaceWith(el("div", {}, ...squareBody(square)));
  if (dialog.open) return;
  document.querySelector(`[data-square="${square.row},${square.cell}"]`)?.focus(); // the focus returns there
  dialog.showModal();
  dialog.scrollTop = 0;
}

function readUrl() {
  const given = new URLSearchParams(location.hash.slice(1));
  for (const field of form.querySelectorAll("[name]")) {
    field.value = given.get(field.name) ?? "";
    if (field.selectedIndex < 0) field.value = ""; // a link from a run with other cells
  }
  draw();
  const square = squareAt(data.rows.indexOf(given.get("row")), data.cells.findIndex(({ name }) => name === given.get("in")));
  if (!square) {
    dialog.close();
  } else if (history.state?.isASquare) {
    showSquare(square);
  } else {
    writeUrl(); // a shared link has no entry yet that Back could return to
    openSquare(square);
  }
}

function writeUrl() {
  history.replaceState(null, "", `#${filters()}`);
  draw();
}

function drawHeader() {
  const builds = [...new Set(data.cells.map(({ build }) => build).filter(Boolean))];
  const parts = [
    count(data.cells.length, "cell"),
    data.commit && `commit ${data.commit.slice(0, 12)}${data.hasUncommittedEdits ? " plus uncommitted edits" : ""}`,
    data.base && `base ${data.base.slice(0, 12)}`,
    builds.length > 2 ? count(builds.length, "build") : builds.join("; "),
  ];
  document.getElementById("context").textContent = parts.filter(Boolean).join(" · ");
  const advice = ([heading, text]) => el("p", {}, el("strong", {}, `${heading}: `), withCode(text));
  const notice = ({ kind, text, log }) =>
    el("div", {}, el("p", {}, el("strong", {}, `${kind}: `), text), log && preformatted(log));
  document.getElementById("notices").append(...list(data.notices, 5, notice));
  document.getElementById("advice").append(...data.advice.map(advice));
  form.elements.cell.append(...data.cells.map(({ name }) => el("option", { value: name }, name)));
}

drawHeader();
readUrl();
// Buttons and not links, because the fragment holds the filters.
for (const section of document.querySelectorAll("section:not([hidden])")) {
  const jump = el("button", { type: "button" }, section.dataset.short);
  jump.onclick = () => {
    history.pushState(null, "", `#${filters()}`); // so that Back returns here
    section.focus({ preventScroll: true });
    section.scrollIntoView();
  };
  document.getElementById("jumps").append(jump);
}
form.oninput = writeUrl;
form.onreset = () => setTimeout(writeUrl);
form.onsubmit = (event) => event.preventDefault();
dialog.onclose = () => !dialog.open && history.state?.isASquare && history.back();
window.onpopstate = readUrl;
