// Draw the failures by cause, graph breaks by reason, and the plain tables.

const PLACES_SHOWN = 10;

/** Return the entries that have a member in view, each with those members. */
function inView(entries, view) {
  return entries.map((entry) => ({ entry, members: entry.members.filter(view.has) })).filter(({ members }) => members.length);
}

const distinct = (members, key) => [...new Set(members.map((member) => member[key]))];

function memberBody({ where, evidence, error, traceback, commands }) {
  return [
    where && el("p", {}, "In ", el("code", {}, textOf(where))),
    evidence && el("p", {}, "Evidence: ", textOf(evidence)),
    error && preformatted(textOf(error)),
    traceback && folded("Traceback", () => preformatted(textOf(traceback))),
    ...commands.map(([caption, line]) => command(textOf(caption), textOf(line))),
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
    isALink && el("p", {}, el("a", { href: entry.link, rel: "noreferrer" }, "Upstream report")),
    ...(places.length > 1 ? [el("h3", {}, "Places"), ...list(places, PLACES_SHOWN, place, "ul"), el("h3", {}, "Tests")] : []),
    ...list(members, 25, member),
  ];
}

function entryList(found, isOpen) {
  return list(found, 20, ({ entry, members }, index) => {
    const [verdict, ...others] = entry.labels;
    const spread = `${count(distinct(members, "test").length, "test")} in ${count(distinct(members, "cell").length, "cell")}`;
    const summary = [
      verdict && el("span", { class: `tag ${entry.state}` }, `${LOOKS[entry.state].sign} ${verdict}`),
      ...others.map((label) => el("span", { class: "tag skipped" }, label)),
      el("code", {}, entry.text),
      el("span", { class: "soft" }, ` ${spread}`),
    ];
    return filled(folded(summary, () => entryBody(entry, members), isOpen(entry, index)), { class: "entry" }, []);
  });
}

function causesSection(view) {
  const found = inView(causes, view);
  if (!found.length) return nothing(view.isFiltered ? "No failure fits." : "No test has failed.");
  return entryList(found, (entry, index) => entry.state === "blocks" && index === 0);
}

function breaksSection(view) {
  const found = inView(graphBreaks, view);
  if (!found.length) return nothing(view.isFiltered ? "No graph break fits." : "None was recorded.");
  return entryList(found, () => false);
}

function functionsSection(view) {
  if (!data.functions.length) return null;
  const inGrid = new Set(view.marks.map(({ row }) => data.rows[row]));
  const rows = data.functions
    .filter(([name]) => inGrid.has(name))
    .sort((a, b) => Boolean(b[1]) - Boolean(a[1]))
    .map(([name, reason, ...counts]) => [name, ...counts, reason]);
  const columns = ["function", "calls", "compared", "graphs", "why it was not compared"];
  return rows.length ? table(columns, rows) : nothing("No function fits.");
}

function cellsSection(view) {
  const columns = ["cell", "torch", "passed", "failed", "vs base", "skipped", "not run", "time"];
  const rows = view.cells.map((cell) => [data.cells[cell].name, ...data.cells[cell].row]);
  return [...table(columns, rows), ...(data.tableNote ? nothing(data.tableNote) : [])];
}
