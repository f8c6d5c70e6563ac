import { html, patch, svg } from "./dom.js";
import * as format from "./format.js";
import { KEPT_S } from "./history.js";
import { card } from "./parts.js";

const HEIGHT = 150;
const MARGIN = { left: 40, right: 8, top: 8, bottom: 22 };
// Longer than this without a sample, and the line breaks: nobody was looking, or the node was away.
const GAP_S = 10;

const DEPTH = [
  { key: "ready", label: "Ready", colour: "first" },
  { key: "unacked", label: "Unacked", colour: "second" },
];
const RATES = [
  { key: "published", label: "Published", colour: "first" },
  { key: "delivered", label: "Delivered", colour: "second" },
];

/** The depth and rate charts, side by side. */
export function charts() {
  const both = [chart("Depth", DEPTH, format.count), chart("Rate", RATES, format.rate)];
  return {
    element: html(
      "div",
      { class: "pair" },
      both.map(({ element }) => element),
    ),
    show: (samples) => both.forEach((each) => each.show(samples)),
  };
}

function chart(title, series, asText) {
  const legend = html("div", { class: "legend" });
  const plot = html("div", { class: "plot" });
  function show(samples) {
    const last = samples.at(-1);
    patch(
      legend,
      series.map(({ key, label, colour }) =>
        html("span", { class: colour }, label, " ", html("b", {}, asText(last[key]))),
      ),
    );
    patch(plot, draw(title, samples, series, plot.clientWidth));
  }
  return { element: card(title, legend, plot), show };
}

function draw(title, samples, series, width) {
  const box = { ...MARGIN, right: width - MARGIN.right, bottom: HEIGHT - MARGIN.bottom };
  const top = ceiling(samples, series);
  const span = spanOf(samples);
  const label = (x, y, anchor, text) => svg("text", { x, y, "text-anchor": anchor }, text);
  const grid = [0, 0.5, 1].map((share) => {
    const y = Math.round(box.bottom - share * (box.bottom - box.top)) + 0.5;
    return [
      svg("line", { x1: box.left, x2: box.right, y1: y, y2: y }),
      label(box.left - 8, y + 4, "end", format.compact(top * share)),
    ];
  });
  return svg(
    "svg",
    { width, height: HEIGHT, role: "img", "aria-label": `${title} over the last ${format.duration(span)}` },
    grid,
    label(box.left, HEIGHT - 4, "start", `${format.duration(span)} ago`),
    label(box.right, HEIGHT - 4, "end", "now"),
    series.map((each) => trace(samples, each, box, top)),
  );
}

export function sparkline(samples) {
  const box = { left: 1, right: 92, top: 3, bottom: 21 };
  const floor = svg("line", { x1: box.left, x2: box.right, y1: box.bottom, y2: box.bottom });
  const line = trace(samples, DEPTH[0], box, ceiling(samples, [DEPTH[0]]));
  return svg("svg", { class: "spark", width: 96, height: 24, "aria-hidden": "true" }, floor, line);
}

function spanOf(samples) {
  const seen = samples.at(-1).at - samples[0].at;
  return [30, 60, 120].find((span) => seen <= span) ?? KEPT_S;
}

/** A round number at or above every value, whose half is whole. */
function ceiling(samples, series) {
  const highest = Math.max(2, ...series.flatMap(({ key }) => samples.map((sample) => sample[key])));
  const unit = 10 ** Math.floor(Math.log10(highest));
  return [1, 2, 3, 4, 6, 8, 10].map((step) => step * unit).find((top) => top >= highest && top % 2 === 0);
}

function trace(samples, { key, colour }, box, top) {
  const end = samples.at(-1).at;
  const perSecond = (box.right - box.left) / spanOf(samples);
  const runs = [];
  samples.forEach((sample, index) => {
    if (index === 0 || sample.at - samples[index - 1].at > GAP_S) runs.push([]);
    const x = box.right - (end - sample.at) * perSecond;
    const y = box.bottom - (sample[key] / top) * (box.bottom - box.top);
    runs.at(-1).push([x.toFixed(1), y.toFixed(1)]);
  });
  const line = (run) => `M${run.join("L")}`;
  const area = (run) => `${line(run)}V${box.bottom}H${run[0][0]}Z`;
  const [cx, cy] = runs.at(-1).at(-1);
  return svg(
    "g",
    { class: `trace ${colour}` },
    svg("path", { class: "area", d: runs.map(area).join("") }),
    svg("path", { class: "line", d: runs.map(line).join("") }),
    svg("circle", { cx, cy, r: 2.5 }),
  );
}
