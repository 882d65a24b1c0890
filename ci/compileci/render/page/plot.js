// Plot failing tests over builds: a small plot for each cell, all on one scale.

const PLOT = { width: 340, left: 34, top: 24, floor: 92, height: 130 };
/** The room that one letter of a label takes. Their font has a fixed width. */
const LETTER = { width: 6.7, height: 13 };

function svg(tag, attributes = {}, ...children) {
  return filled(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

/** Return a build's label, which for a nightly is its month and day. */
function buildLabel(version) {
  return version.replace(/^.*\.dev\d{4}(\d\d)(\d\d)$/, "$1-$2");
}

/** Draw the labels that do not run into an earlier one, so the most important must come first. */
function labelsThatFit(labels) {
  const drawn = [];
  for (const label of labels) {
    const reach = ((label.text.length + 1) * LETTER.width) / 2;
    const x = Math.max(reach, Math.min(PLOT.width - reach, label.x));
    const collides = (other) => Math.abs(other.x - x) < other.reach + reach && Math.abs(other.y - label.y) < LETTER.height;
    if (!drawn.some(collides)) drawn.push({ ...label, x, reach });
  }
  return drawn.map(({ x, y, text, kind = "" }) => svg("text", { x, y, class: kind }, text));
}

function plot({ name, points }, most) {
  const step = (PLOT.width - 2 * PLOT.left) / (points.length - 1);
  const placed = points.map((point, index) => ({
    ...point,
    x: PLOT.left + index * step,
    y: PLOT.floor - ((PLOT.floor - PLOT.top) * point.failing) / most,
    text: `${point.failing}${point.complete ? "" : "+"}`,
    change: Math.abs(point.failing - (points[index - 1] ?? point).failing),
  }));
  const own = placed.filter(({ isThisRun }) => isThisRun);
  const changed = placed.filter(({ change }) => change).sort((a, b) => b.change - a.change);
  const byImportance = [...new Set([...own, placed[0], placed.at(-1), ...changed, ...placed])];
  const labels = labelsThatFit([
    ...own.map(({ x }) => ({ x, y: PLOT.height - 3, text: "this run", kind: "value" })),
    ...byImportance.flatMap(({ x, y, text, build }) => [
      { x, y: y - 11, text, kind: "value" },
      { x, y: PLOT.floor + 20, text: buildLabel(build) },
    ]),
  ]);
  const dots = placed.flatMap(({ x, y, text, build, complete, isThisRun }) => [
    isThisRun && svg("circle", { cx: x, cy: y, r: 7, class: "this-run" }),
    svg("circle", { cx: x, cy: y, r: 3.5, class: complete ? "" : "gaps" }, svg("title", {}, `${build}: ${text}`)),
  ]);
  const values = placed.map(({ build, text, isThisRun }) => `${build}${isThisRun ? " (this run)" : ""}: ${text}`);
  const picture = svg(
    "svg",
    { viewBox: `0 0 ${PLOT.width} ${PLOT.height}`, role: "img", "aria-label": `Failing tests in ${name}. ${values.join(", ")}` },
    svg("line", { class: "axis", x1: 0, x2: PLOT.width, y1: PLOT.floor, y2: PLOT.floor }),
    // The line joins the earlier runs alone, or it would seem to lead from this run to them.
    svg("polyline", { points: placed.filter(({ isThisRun }) => !isThisRun).map(({ x, y }) => `${x},${y}`).join(" ") }),
    dots,
    labels,
  );
  return el("figure", {}, el("figcaption", {}, el("div", { class: "name" }, name), comparison(placed)), picture);
}

/** Compare this run with the earlier one on the newest build. */
function comparison(points) {
  const own = points.find(({ isThisRun }) => isThisRun);
  const newest = points.findLast(({ isThisRun }) => !isThisRun);
  if (!own) return null;
  const onThisBuild = own.earlier === null ? "" : ` Earlier on that build: ${own.earlier}.`;
  return `This run: ${own.text} on ${own.build}.${onThisBuild} An earlier run: ${newest.text} on ${newest.build}.`;
}

function trendSection(view) {
  const wanted = new Set(view.cells.map((cell) => data.cells[cell].name));
  const series = data.plots.filter(({ name }) => wanted.has(name));
  if (!series.length) return nothing("A plot needs runs of the same cell on two builds, from the report's --history or --base.");
  const most = Math.max(1, ...series.flatMap(({ points }) => points.map(({ failing }) => failing)));
  const plots = el("div", { class: "plots" });
  const note = "From the oldest torch to the newest. Known failures count too, and searches do not apply. "
    + "A + marks an incomplete or narrowed run.";
  return [...nothing(note), plots, inPages(plots, series, 12, (each) => plot(each, most))];
}
