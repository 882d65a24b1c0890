// Failing tests over builds: a small plot for each cell, all on one scale.

const PLOT = { width: 340, left: 34, top: 20, floor: 92, height: 114 };

function svg(tag, attributes = {}, ...children) {
  return filled(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

/** A nightly is known by its day. */
function buildLabel(version) {
  return version.replace(/^.*\.dev\d{4}(\d\d)(\d\d)$/, "$1-$2");
}

function plot({ name, points }, most) {
  const step = (PLOT.width - 2 * PLOT.left) / (points.length - 1);
  const every = Math.ceil(44 / step);
  const placed = points.map((point, index) => ({
    ...point,
    x: PLOT.left + index * step,
    y: PLOT.floor - ((PLOT.floor - PLOT.top) * point.failing) / most,
    text: `${point.failing}${point.complete ? "" : "+"}`,
    named: (points.length - 1 - index) % every === 0,
  }));
  const marks = placed.flatMap(({ x, y, text, build, complete, named, failing }, index) => [
    svg("circle", { cx: x, cy: y, r: 3.5, class: complete ? "" : "gaps" }, svg("title", {}, `${build}: ${text}`)),
    (named || failing !== placed[index - 1]?.failing) && svg("text", { x, y: y - 8, class: "value" }, text),
    named && svg("text", { x, y: PLOT.height - 4 }, buildLabel(build)),
  ]);
  const label = `Failing tests in ${name}. ${placed.map(({ build, text }) => `${build}: ${text}`).join(", ")}`;
  const picture = svg(
    "svg",
    { viewBox: `0 0 ${PLOT.width} ${PLOT.height}`, role: "img", "aria-label": label },
    svg("line", { class: "axis", x1: 0, x2: PLOT.width, y1: PLOT.floor, y2: PLOT.floor }),
    svg("polyline", { points: placed.map(({ x, y }) => `${x},${y}`).join(" ") }),
    marks,
  );
  return el("figure", {}, el("figcaption", { class: "name" }, name), picture);
}

function trendSection(view) {
  const wanted = new Set(view.cells.map((cell) => data.cells[cell].name));
  const series = data.trends
    .flatMap(({ builds, rows }) =>
      Object.entries(rows).map(([name, counts]) => ({
        name,
        points: counts.flatMap((c, index) => (c ? { build: builds[index], failing: c[0], complete: c[1] } : [])),
      })),
    )
    .filter(({ name, points }) => wanted.has(name) && points.length > 1);
  if (!series.length) return nothing("This needs runs of the same cell on two builds; pass --history to the report.");
  const most = Math.max(1, ...series.flatMap(({ points }) => points.map(({ failing }) => failing)));
  const plots = el("div", { class: "plots" });
  const note = "Known failures count too, and searches do not apply. A + marks an incomplete run.";
  return [...nothing(note), plots, inPages(plots, series, 12, (each) => plot(each, most))];
}
