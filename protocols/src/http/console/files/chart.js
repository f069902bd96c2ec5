// Charts a result: its first column across, and its other numeric columns up.

import { el, put, svg } from "./dom.js";

const [WIDTH, HEIGHT, LEFT, RIGHT, TOP, BOTTOM] = [560, 356, 52, 14, 12, 28];
const SERIES_MAX = 5;
const LABELS_MAX = 6;
const BARS_MAX = 40;
const TIME = /^\d{4}-\d\d-\d\d( \d\d:\d\d:\d\d(\.\d+)?)?$/;
const compact = new Intl.NumberFormat("en-US", { notation: "compact", maximumSignificantDigits: 4 });

const numberOf = (value) => (value === null ? NaN : Number(value));
const instantOf = (value) => (TIME.test(value) ? Date.parse(`${value.padEnd(19, " 00:00:00").replace(" ", "T")}Z`) : NaN);
const brief = (text) => (text.length > 13 ? `${text.slice(0, 12)}…` : text);

/** Round numbers that span the values and zero. */
function ticks(values) {
  const [low, high] = [Math.min(0, ...values), Math.max(0, ...values)];
  const rough = (high / 4 - low / 4) || 0.25;
  const step = [1, 2, 5, 10].map((it) => it * 10 ** Math.floor(Math.log10(rough))).find((it) => it >= rough) ?? rough;
  const first = Math.floor(low / step);
  const length = Math.min(12, Math.max(2, Math.ceil(high / step) - first + 1));
  return Array.from({ length }, (_, at) => (first + at) * step);
}

function plot(kind, points, series, isTime) {
  const marks = ticks(points.flatMap((point) => point.values).filter(Number.isFinite));
  const y = (value) => HEIGHT - BOTTOM - ((value - marks[0]) / (marks.at(-1) - marks[0])) * (HEIGHT - BOTTOM - TOP);
  const slot = (WIDTH - LEFT - RIGHT) / points.length;
  const isScaled = kind === "Line" && points.every((point) => Number.isFinite(point.at));
  const ordered = isScaled ? points.toSorted((a, b) => a.at - b.at) : points;
  const span = ordered.at(-1).at - ordered[0].at;
  const place = (point, at) => (isScaled && span ? ((point.at - ordered[0].at) / span) * (points.length - 1) : at);
  const xs = ordered.map((point, at) => LEFT + (place(point, at) + 0.5) * slot);

  const rules = marks.map((mark) => [
    svg("line", { x1: LEFT, x2: WIDTH - RIGHT, y1: y(mark), y2: y(mark) }),
    svg("text", { x: LEFT - 8, y: y(mark) + 4, "text-anchor": "end" }, compact.format(mark)),
  ]);
  let free = 0;
  const labels = ordered.map(({ label }, at) => {
    if (xs[at] < free || xs[at] > WIDTH - 34) return null;
    free = xs[at] + (WIDTH - LEFT) / (LABELS_MAX + 0.5);
    const text = isTime && label.length > 10 ? label.slice(5, 16) : brief(label);
    return svg("text", { x: xs[at], y: HEIGHT - 8, "text-anchor": "middle" }, text);
  });
  const drawn = series.map((name, which) => {
    const known = ordered.map((point, at) => [xs[at], point.values[which], point.label]).filter((it) => Number.isFinite(it[1]));
    const width = Math.min(slot * 0.72, 72) / series.length;
    const mark = ([x, value, label]) => {
      const title = svg("title", {}, `${label}\n${name}: ${value}`);
      if (kind === "Line") return svg("circle", { cx: x, cy: y(value), r: points.length > 60 ? 1.5 : 3 }, title);
      const box = { x: x + (which - series.length / 2) * width, y: Math.min(y(value), y(0)), width: width * 0.92 };
      return svg("rect", { ...box, height: Math.abs(y(value) - y(0)), rx: 2 }, title);
    };
    const line = kind === "Line" && svg("polyline", { points: known.map(([x, value]) => `${x},${y(value)}`).join(" ") });
    return svg("g", { class: `series${which}` }, line, known.map(mark));
  });
  const about = `${kind} chart of ${series.join(", ")}`;
  return svg("svg", { viewBox: `0 0 ${WIDTH} ${HEIGHT}`, role: "img", "aria-label": about }, rules, labels, drawn);
}

/** Null when there is nothing to draw. */
export function chart({ columns, numeric, rows }) {
  const plotted = [...columns.keys()].filter((at) => at > 0 && numeric[at]).slice(0, SERIES_MAX);
  if (!plotted.length || rows.length < 2) return null;
  const isTime = rows.every((row) => TIME.test(row[0]));
  const points = rows.map((row) => ({
    label: String(row[0] ?? "NULL"),
    at: isTime ? instantOf(row[0]) : numeric[0] ? numberOf(row[0]) : NaN,
    values: plotted.map((at) => numberOf(row[at])),
  }));
  const series = plotted.map((at) => columns[at]);
  const legend = el("div", { class: "legend" }, series.map((name, at) => el("span", { class: `series${at}` }, name)));
  const holder = el("section", { class: "card chart" });
  const draw = (kind) => {
    const choice = (name) => el("button", { "aria-pressed": String(name === kind), click: () => draw(name) }, name);
    const heading = el("h2", {}, "Chart", el("span", { class: "switch" }, choice("Line"), choice("Bar")));
    put(holder, heading, plot(kind, points, series, isTime), legend);
  };
  draw(isTime || rows.length > BARS_MAX ? "Line" : "Bar");
  return holder;
}
