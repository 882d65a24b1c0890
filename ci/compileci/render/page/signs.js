// Give each look a sign and words, so that colour alone tells nothing.
// A look has one of grid.py's states and, if it is a failure, one of kinds.py's kinds.

const KINDS = {
  wrong: { sign: "≠", words: "wrong result" },
  crash: { sign: "↯", words: "crash or timeout" },
  error: { sign: "✕", words: "error" },
  break: { sign: "‖", words: "graph break" },
  recompile: { sign: "↻", words: "recompile" },
  lost: { sign: "⊘", words: "no longer compared" },
  work: { sign: "↑", words: "more work to compile" },
  eager: { sign: "E", words: "fails without compiling too" },
};
const STATES = {
  blocks: { words: "blocks" },
  missing: { sign: "!", words: "did not run" },
  excused: { words: "excused" },
  suspect: { sign: "✕?", words: "may be at fault: its test fails in it or in other code" },
  breaks: { sign: "◐", words: "passes with graph breaks" },
  passed: { sign: "✓", words: "passes" },
  uncompared: { sign: "○", words: "not compared" },
  unknown: { sign: "?", words: "unknown" },
  skipped: { sign: "–", words: "skipped" },
};
const isAFailure = ({ state }) => state === "blocks" || state === "excused";
const isAPass = ({ state }) => state === "breaks" || state === "passed";

/** Return the sign of looks that share a state. Excused failures stand in brackets. */
function signOf(...looks) {
  const { state } = looks[0];
  if (!isAFailure(looks[0])) return STATES[state].sign;
  const kinds = Object.keys(KINDS).filter((kind) => looks.some((look) => look.kind === kind));
  const signs = kinds.map((kind) => KINDS[kind].sign).join("");
  return state === "excused" ? `(${signs})` : signs;
}

function wordsOf({ state, kind }) {
  return isAFailure({ state }) ? `${KINDS[kind].words}, ${STATES[state].words}` : STATES[state].words;
}

function sign(look) {
  return el("span", { class: `tag ${look.state}`, role: "img", "aria-label": wordsOf(look) }, signOf(look));
}
