// Failures by cause, graph breaks by reason, and the plain tables.

/** The groups that have a member in view, each with those members and their places in the group. */
function inView(groups, view) {
  return groups
    .map((group) => ({ group, members: group.pairs.filter(([cell, test]) => view.has(cell, test)) }))
    .filter(({ members }) => members.length);
}

function spread(members) {
  const distinct = (index) => new Set(members.map((member) => member[index])).size;
  return el("span", { class: "soft" }, ` ${count(distinct(1), "test")} in ${count(distinct(0), "cell")}`);
}

function memberList(members) {
  const line = ([cell, test]) =>
    el("li", {}, el("code", {}, data.tests[test]), el("span", { class: "soft" }, ` in ${data.cells[cell].name}`));
  return [el("h3", {}, "Tests"), ...list(members, 5, line, "ul")];
}

function causeBody(group, members) {
  // Only a cause's first failures carry a traceback; take one that is in view if there is one.
  const place = members[0][2] < group.details.length ? members[0][2] : 0;
  const detail = group.details[place];
  const [cell, test] = group.pairs[place];
  const link = /^https?:\/\//.test(group.link ?? "") && el("a", { href: group.link, rel: "noreferrer" }, "Upstream report");
  return [
    group.where && el("p", {}, "In ", el("code", {}, group.where)),
    el("p", {}, group.evidence, " ", link),
    ...memberList(members),
    el("h3", {}, `${data.tests[test].split("::").pop()} in ${data.cells[cell].name}`),
    detail.error && preformatted(detail.error),
    detail.traceback && folded("Traceback", () => preformatted(detail.traceback)),
    el("h3", {}, detail.commands.length > 1 ? "Run it again, and find the build that broke it" : "Run it again"),
    ...detail.commands.map((command) => preformatted(command, "command")),
  ];
}

function causeList(found, open) {
  return list(found, 20, ({ group, members }, index) => {
    const state = group.blocks ? "blocks" : group.verdict === "fixed" ? "passed" : "excused";
    const summary = [
      el("span", { class: `tag ${state}` }, `${LOOKS[state][0]} ${group.verdict}`),
      group.eager && el("span", { class: "tag skipped" }, "fails without compiling too"),
      el("code", {}, group.text),
      spread(members),
    ];
    return folded(summary, () => causeBody(group, members), open(group, index));
  });
}

function causesSection(view) {
  const found = inView(data.causes, view);
  if (!found.length) return nothing(view.isFiltered ? "No failure fits." : "No test has failed.");
  return causeList(found, (group, index) => group.blocks && index === 0);
}

function breakList(found) {
  return list(found, 40, ({ group, members }) =>
    folded([el("code", {}, group.text), spread(members)], () => [preformatted(group.reason), ...memberList(members)]),
  );
}

function breaksSection(view) {
  const found = inView(data.breaks, view);
  return found.length ? breakList(found) : nothing(view.isFiltered ? "No graph break fits." : "None was recorded.");
}

function functionsSection(view) {
  const rows = data.functions
    .filter(([name, reason]) => view.fitsText(`${name} ${reason}`))
    .sort((a, b) => Boolean(b[1]) - Boolean(a[1]))
    .map(([name, reason, ...counts]) => [name, ...counts, reason]);
  const columns = ["function", "calls", "compared", "graphs", "why it was not compared"];
  return data.functions.length ? table(columns, rows) : null;
}

function cellsSection(view) {
  const columns = ["cell", "torch", "passed", "failed", "vs base", "skipped", "not run", "time"];
  return table(columns, view.cells.map((cell) => [data.cells[cell].name, ...data.cells[cell].row]));
}

/** What lies behind one square of the grid. */
function squareBody(results) {
  const keys = new Set(results.map(([cell, test]) => keyOf(cell, test)));
  const view = { has: (cell, test) => keys.has(keyOf(cell, test)) };
  const line = ([, test, state]) => el("li", {}, sign(data.states[state]), " ", el("code", {}, data.tests[test]));
  const breaks = inView(data.breaks, view);
  return [
    ...causeList(inView(data.causes, view), (_, index) => index === 0),
    ...(breaks.length ? [el("h3", {}, "Graph breaks"), ...breakList(breaks)] : []),
    el("h3", {}, "All its tests"),
    ...list(results.toSorted((a, b) => a[2] - b[2]), 50, line, "ul"),
  ];
}
