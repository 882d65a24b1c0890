// Decode the data that content.py has stored as numbers.

const data = JSON.parse(document.getElementById("data").textContent);

/** The row of the tests that belong to no subject, and the test of a subject that none has called. */
const [OTHER_TESTS, NO_TEST] = [0, -1];

const textOf = (index) => data.texts[index].map((piece) => data.pieces[piece]).join("");
const rowName = (row) => (row === OTHER_TESTS ? "other tests" : data.rows[row]);

function entryOf(stored) {
  const entry = { ...stored };
  entry.members = stored.members.map(([cell, test, rows, subjects, where, evidence, error, traceback, commands]) => (
    { entry, cell, test, rows, subjects, where, evidence, error, traceback, commands }
  ));
  return entry;
}
const causes = data.causes.map(entryOf);
const news = data.news.map(entryOf);
const graphBreaks = data.breaks.map(entryOf);

/** What each test has shown about each subject. */
const marks = Array.from({ length: data.marks.length / 4 }, (_, index) => {
  const [cell, test, row, look] = data.marks.slice(4 * index, 4 * index + 4);
  return { cell, test, row, state: data.looks[look].state, kind: data.looks[look].kind };
});

/** The grid's squares, by row and then cell. No filter changes a square, so none can hide a failure in it. */
const squares = data.rows.map(() => []);
const squareAt = (row, cell) => squares[row]?.[cell];
const rank = (state) => data.states.indexOf(state);

function addToItsSquare(mark) {
  const square = (squares[mark.row][mark.cell] ??= { row: mark.row, cell: mark.cell, marks: [], state: mark.state, gap: 0 });
  square.marks.push(mark);
  if (rank(mark.state) < rank(square.state)) square.state = mark.state;
}
marks.forEach(addToItsSquare);
/** By row and then cell, why a subject or some of its calls were not compared. */
const reasons = data.rows.map(() => []);
for (const [cell, row, state, reason] of data.gaps) {
  reasons[row][cell] = reason;
  if (!state) continue;
  if (!squareAt(row, cell) || squareAt(row, cell).state === "skipped") {
    marks.push({ cell, test: NO_TEST, row, state, kind: "" });
    addToItsSquare(marks.at(-1));
  }
  squareAt(row, cell).gap = reason;
}
