// Work out what the filters and the search let through.

const SHOWN = {
  blocking: ["blocks", "missing"],
  failing: ["blocks", "missing", "excused", "suspect"],
  passing: ["breaks", "passed"],
  skipped: ["skipped"],
};

/** Return one number that stands for a test in a cell and a row. */
const keyOf = ({ cell, test }, row) => ((test + 1) * data.cells.length + cell) * data.rows.length + row;

/** Map each number of `keyOf` to the failures or graph breaks that are shown there. */
function membersByKey(entries) {
  const found = new Map();
  for (const member of entries.flatMap(({ members }) => members)) {
    for (const key of member.rows.map((row) => keyOf(member, row))) {
      if (!found.has(key)) found.set(key, []);
      found.get(key).push(member);
    }
  }
  return found;
}
const findingsAt = membersByKey([...causes, ...news]);
const breaksAt = membersByKey(graphBreaks);

/** Wrap a function of one key so that it remembers its answers. */
function cached(compute) {
  const known = new Map();
  return (key) => known.get(key) ?? known.set(key, compute(key)).get(key);
}

/**
 * Prepare a search, in which every word must be in one of the texts that the page shows for an item.
 * A mask has a bit for each word.
 */
function search(query) {
  const words = query.toLowerCase().split(/\s+/).filter(Boolean).slice(0, 30);
  const all = 2 ** words.length - 1;
  const of = (text) => {
    const lower = text.toLowerCase();
    return words.reduce((mask, word, index) => (lower.includes(word) ? mask | (1 << index) : mask), 0);
  };
  const together = (items, maskOf) => items.reduce((mask, item) => mask | maskOf(item), 0);
  const piece = cached((index) => of(data.pieces[index]));
  const text = cached((index) => together(data.texts[index], piece));
  const test = cached((index) => of(data.tests[index] ?? ""));
  const row = cached((index) => of(rowName(index)));
  const cell = cached((index) => of(`${data.cells[index].name} ${data.cells[index].build}`));
  const phrase = cached(of);
  const entry = cached((each) => of([each.text, ...each.labels, each.labels[0]?.replace(" ", "_")].join(" ")) | phrase(wordsOf(each)));
  const problems = cached((index) => {
    const own = data.notices.filter(({ cells }) => cells.includes(data.cells[index].name));
    return together(own, (notice) => of(`${notice.kind} ${notice.text} ${notice.log}`));
  });
  const details = (member) =>
    entry(member.entry) | text(member.where) | text(member.evidence) | text(member.error) | text(member.traceback);
  const shared = (item, itemState) => test(item.test) | cell(item.cell) | (itemState === "missing" && problems(item.cell));
  const ofMember = (member) => shared(member, member.entry.state) | together(member.rows, row) | details(member);
  const ofMark = (mark) => {
    const key = keyOf(mark, mark.row);
    const members = together(findingsAt.get(key) ?? [], details) | together(breaksAt.get(key) ?? [], details);
    const gap = ["uncompared", "unknown"].includes(mark.state) && text(squareAt(mark.row, mark.cell).gap);
    return shared(mark, mark.state) | row(mark.row) | phrase(wordsOf(mark)) | members | gap;
  };
  return {
    isEmpty: !all,
    findsMark: (mark) => !all || ofMark(mark) === all,
    findsMember: (member) => !all || ofMember(member) === all,
  };
}

const isUncompared = ({ state, gap }) => state === "uncompared" || Boolean(gap);

/** Return the entries that have a member in view, each with those members. */
function entriesWith(entries, isInView) {
  return entries.map((entry) => ({ entry, members: entry.members.filter(isInView) })).filter(({ members }) => members.length);
}

/**
 * Return the rows that have these marks, worst first, each with its squares in view by cell.
 * The tests of no subject get a row only if one fails or is missing, or if they were asked for.
 */
function rowsOf(found, wereAskedFor) {
  const rows = new Map();
  for (const { row, cell } of found) {
    if (!rows.has(row)) rows.set(row, { row, inView: [], worst: data.states.length });
    const own = rows.get(row);
    own.inView[cell] = squareAt(row, cell);
    own.worst = Math.min(own.worst, rank(own.inView[cell].state));
  }
  const isWorthARow = ({ row, worst }) => row !== OTHER_TESTS || wereAskedFor || worst <= rank("excused");
  return [...rows.values()].filter(isWorthARow).sort((a, b) => a.worst - b.worst || (rowName(a.row) < rowName(b.row) ? -1 : 1));
}

/** Return all that the filters let through. The sections and their counts are both made from this. */
function viewOf({ q, show, cell: cellName }) {
  const query = search(q);
  const inCell = (cell) => !cellName || data.cells[cell].name === cellName;
  const isShown = (mark) => {
    if (show === "breaks") return breaksAt.has(keyOf(mark, mark.row));
    // A subject is not compared in every test that calls it.
    if (show === "uncompared") return isUncompared(squareAt(mark.row, mark.cell));
    return !show || SHOWN[show].includes(mark.state);
  };
  const shown = marks.filter((mark) => inCell(mark.cell) && isShown(mark));
  const keys = show && new Set(shown.map((mark) => keyOf(mark, mark.row)));
  const found = shown.filter(query.findsMark);
  const has = (member) =>
    inCell(member.cell) && (!keys || member.rows.some((row) => keys.has(keyOf(member, row)))) && query.findsMember(member);
  const withResults = new Set(found.map(({ cell }) => cell));
  const cells = [...data.cells.keys()].filter(inCell);
  const isFiltered = Boolean(q || show || cellName);
  return {
    isFiltered,
    cells,
    columns: cells.filter((cell) => query.isEmpty || withResults.has(cell)),
    rows: rowsOf(found, !query.isEmpty || Boolean(show)),
    causes: entriesWith(causes, has),
    news: entriesWith(news, has),
    breaks: entriesWith(graphBreaks, has),
  };
}
