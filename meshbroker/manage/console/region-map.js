// Every region that this node can hear of, and every link between them.

import { svg } from "./dom.js";
import * as format from "./format.js";
import { drawName, drawTrack, labelWidth, MOST_DRAWN, paceOf, statusOf, worstFirst } from "./map-parts.js";
import { curve, labelOn, ring } from "./ring-layout.js";
import { stateOf } from "./survey.js";

const MOST_WITH_EVERY_LABEL = 12;

export function drawRegions({ regions: [own, ...others], lanes }, width) {
  const toned = (region) => ({ ...region, tone: region.alarms.length ? "bad" : stateOf(region)[1] });
  const regions = [toned(own), ...worstFirst(others.map(toned))];
  const names = regions.map(({ name }) => name);
  const { height, boxes, middle } = ring(regions.length, width);
  const boxOf = (name) => boxes[names.indexOf(name)];
  const taken = [...boxes];

  // The unhealthy come first, as there may not be room for every label.
  const drawn = lanes
    .filter(({ from, to }) => boxOf(from) && boxOf(to))
    .sort((a, b) => (a.tone === "good") - (b.tone === "good"))
    .map((lane, _, all) => {
      const points = curve(boxOf(lane.from), boxOf(lane.to), middle, regions.length > 4 ? 0.45 : 0);
      const matters = all.length <= MOST_WITH_EVERY_LABEL || lane.tone !== "good" || lane.rate > 0;
      const label = matters && labelOn(points, labelWidth(statusOf(lane)), taken);
      if (label) taken.push(label);
      const way = lane.to === own.name ? "inward" : lane.from === own.name ? "outward" : "between";
      return { lane, points, label, kind: `lane ${way} ${lane.tone} ${paceOf(lane)}` };
    });

  const note = others.length > MOST_DRAWN && `${others.length - MOST_DRAWN} more are not drawn`;
  return svg(
    "svg",
    { width, height, role: "group", "aria-label": `A mesh of ${format.plural(others.length + 1, "region")}` },
    svg("g", {}, drawn.map(drawLane)),
    svg("g", {}, drawn.filter(({ label }) => label).map(drawLabel)),
    regions.map((region, index) => drawRegion(region, boxes[index], index === 0, names)),
    note && svg("text", { class: "note", x: width / 2, y: height - 8 }, note),
  );
}

const rectangle = ({ x, y, width, height }, rx) =>
  svg("rect", { x: x - width / 2, y: y - height / 2, width, height, rx });

function drawRegion(region, box, isOwn, names) {
  const { x, y, width, height } = box;
  return svg(
    "g",
    { class: `neighbour region ${region.tone} ${isOwn ? "own" : ""}` },
    svg("title", {}, region.name, isOwn && " (this node)", region.reason ? `: ${region.reason}` : null),
    rectangle(box, 14),
    svg("circle", { cx: x + width / 2 - 12, cy: y - height / 2 + 12, r: 3.5 }),
    drawName(region.name, x, y - 1, width - 14, names),
    svg("text", { class: "note", x, y: y + 16 }, caption(region, width)),
  );
}

function caption(region, width) {
  const { totals, state, alarms } = region;
  if (alarms.length) return "publishers blocked";
  if (state !== "up" || region.draining) return stateOf(region)[0];
  if (!totals) return "this node";
  const ready = `${format.compact(totals.messages_ready)} ready`;
  return width < 170 ? ready : `${ready} · ${format.plural(totals.consumers, "consumer")}`;
}

function drawLane({ lane, points, kind }) {
  const [start, control, end] = points.map(({ x, y }) => [x, y]);
  return svg(
    "g",
    { class: kind },
    svg(
      "title",
      {},
      `${lane.from} lends to ${lane.to}: ${lane.state}`,
      lane.reason ? ` (${lane.reason})` : null,
    ),
    drawTrack(`M${start}Q${control} ${end}`, control, end),
  );
}

function drawLabel({ lane, label, kind }) {
  const text = svg("text", { x: label.x, y: label.y + 4 }, svg("tspan", {}, statusOf(lane)));
  return svg("g", { class: kind }, rectangle(label, 11), text);
}
