// Draw the failures by cause, graph breaks by reason, and the plain tables.

const PLACES_SHOWN = 10;
const SUBJECTS_NAMED = 3;

const distinct = (members, key) => [...new Set(members.map((member) => member[key]))];

const isFixed = (entry) => entry.state === "passed";

function memberBody({ entry, where, evidence, error, traceback, commands }) {
  return [
    where && el("p", {}, isFixed(entry) ? "It failed in " : "In ", el("code", {}, textOf(where))),
    evidence && el("p", {}, "Evidence: ", textOf(evidence)),
    error && isFixed(entry) && el("h3", {}, "The error that is gone"),
    error && preformatted(textOf(error)),
    traceback && folded("Traceback", () => preformatted(textOf(traceback))),
    ...commands.map(([caption, line]) => command(textOf(caption), textOf(line))),
  ];
}

/** Set the parts of our own text that are between backticks as code. */
const withCode = (text) => text.split("`").map((part, index) => (index % 2 ? el("code", {}, part) : part));

function explanationBody({ headline, lines, advice, breakId, link }) {
  return [
    el("h3", {}, headline),
    lines && preformatted(lines),
    ...advice.map(([label, text]) => el("p", {}, el("b", {}, `${label}: `), ...withCode(text))),
    link && el("p", {}, el("a", { href: link, rel: "noreferrer" }, `Dynamo's page for ${breakId}`)),
  ];
}

function entryBody(entry, members) {
  const places = distinct(members, "where").filter(Boolean);
  const place = (where) => el("li", {}, el("code", {}, textOf(where)));
  const isALink = /^https?:\/\//.test(entry.link ?? "");
  const member = (each, index) => {
    const title = [el("code", {}, data.tests[each.test]), el("span", { class: "soft" }, ` in ${data.cells[each.cell].name}`)];
    return filled(folded(title, () => memberBody(each), index === 0), { class: "member" }, []);
  };
  return [
    ...(entry.explanation ? explanationBody(entry.explanation) : []),
    isALink && el("p", {}, el("a", { href: entry.link, rel: "noreferrer" }, "Upstream report")),
    ...(places.length > 1 ? [el("h3", {}, "Places"), ...list(places, PLACES_SHOWN, place, "ul"), el("h3", {}, "Tests")] : []),
    ...list(members, 25, member),
  ];
}

/** Name the subjects of an entry, unless its text has them already. */
function subjectNames(entry, members) {
  const names = [...new Set(members.flatMap(({ subjects }) => subjects))].map(rowName);
  if (names.every((name) => entry.text.split(/[\s:()]+/).includes(name))) return [];
  const more = names.length > SUBJECTS_NAMED ? ` and ${names.length - SUBJECTS_NAMED} more` : "";
  return [" in ", el("code", { class: "subjects" }, names.slice(0, SUBJECTS_NAMED).join(", ")), more];
}

function entryTags(entry) {
  const tag = (state, text) => [el("span", { class: `tag ${state}` }, text), " "];
  const [verdict, ...others] = entry.labels;
  if (!verdict) return [];
  const kind = isAFailure(entry) && KINDS[entry.kind].words;
  return [
    ...tag(entry.state, `${signOf(entry)} ${kind || verdict}`),
    ...(kind ? [verdict, ...others] : others).flatMap((label) => tag("skipped", label)),
  ];
}

function entryList(found, isOpen) {
  return list(found, 20, ({ entry, members }, index) => {
    const spread = `${count(distinct(members, "test").length, "test")} in ${count(distinct(members, "cell").length, "cell")}`;
    const summary = [
      ...entryTags(entry),
      ...(isFixed(entry) ? ["was ", el("s", {}, el("code", {}, entry.text))] : [el("code", {}, entry.text)]),
      ...subjectNames(entry, members),
      " ",
      el("span", { class: "soft" }, spread),
    ];
    return filled(folded(summary, () => entryBody(entry, members), isOpen(entry, index)), { class: "entry" }, []);
  });
}

function causesSection(view) {
  if (!view.causes.length) return nothing(view.isFiltered ? "No failure fits." : "No test has failed.");
  return entryList(view.causes, (entry, index) => entry.state === "blocks" && index === 0);
}

function newsSection(view) {
  if (!news.length) return null;
  return view.news.length ? entryList(view.news, () => false) : nothing("No change fits.");
}

function breaksSection(view) {
  if (!view.breaks.length) return nothing(view.isFiltered ? "No graph break fits." : "None was recorded.");
  return entryList(view.breaks, () => false);
}

/** Say why a subject was not compared in these cells. A reason names its cells, unless all have it. */
function reasonsIn(row, cells) {
  const byReason = grouped(cells.filter((cell) => reasons[row][cell]), (cell) => reasons[row][cell]);
  const where = (own) => (own.length < cells.length ? ` (in ${own.map((cell) => data.cells[cell].name).join(", ")})` : "");
  return [...byReason].map(([reason, own]) => textOf(reason) + where(own)).join("; ");
}

/** Make the table of functions, whose counts are summed over the squares in view. */
function functionsSection(view) {
  if (!data.counts.length) return null;
  const inView = new Map(view.rows.map(({ row, inView }) => [row, inView]));
  const counts = data.counts.filter(([cell, row]) => inView.get(row)?.[cell]);
  const rows = [...grouped(counts, ([, row]) => row)].map(([row, own]) => {
    const sums = [2, 3, 4].map((column) => own.reduce((sum, each) => sum + each[column], 0));
    return [rowName(row), ...sums, reasonsIn(row, Object.keys(inView.get(row)).map(Number))];
  });
  rows.sort((a, b) => Boolean(b.at(-1)) - Boolean(a.at(-1)));
  const columns = ["function", "calls", "compared", "graphs", "why it was not compared"];
  return rows.length ? table(columns, rows) : nothing("No function fits.");
}

function cellsSection(view) {
  if (!view.columns.length) return nothing(view.isFiltered ? "No cell fits." : "There are no cells.");
  const columns = ["cell", "torch", "passed", "failed", "vs base", "skipped", "not run", "time"];
  const rows = view.columns.map((cell) => [data.cells[cell].name, ...data.cells[cell].row]);
  return [...table(columns, rows), ...(data.tableNote ? nothing(data.tableNote) : [])];
}
