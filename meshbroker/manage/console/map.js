// This node and its neighbours. An arrow shows the way that messages go.

import { svg } from "./dom.js";
import { describe, neighboursOf } from "./flows.js";
import * as format from "./format.js";
import { layOut } from "./map-layout.js";
import { drawName, drawTrack, labelWidth, MOST_DRAWN, paceOf, statusOf, worstFirst } from "./map-parts.js";

export function drawMap(mesh, flows, width) {
  const all = neighboursOf(flows);
  const { height, hub, boxes, lanes } = layOut(worstFirst(all), width);
  const names = [mesh.node, ...all.map((neighbour) => neighbour.name)];
  const note = all.length > MOST_DRAWN && `${all.length - MOST_DRAWN} more are not drawn`;
  return svg(
    "svg",
    {
      width,
      height,
      role: "group",
      "aria-label": `${mesh.node} and ${format.plural(all.length, "neighbour")}`,
    },
    drawHub(mesh, hub, names),
    boxes.map((box) => drawNeighbour(box, names)),
    lanes.map(drawLane),
    note && svg("text", { class: "note", x: width / 2, y: height - 8 }, note),
  );
}

function drawHub(mesh, { x, y, radius }, names) {
  return svg(
    "g",
    { class: `hub ${mesh.alarms.length ? "alarmed" : ""}` },
    svg("title", {}, mesh.node),
    svg("circle", { class: "halo", cx: x, cy: y, r: radius + 7 }),
    svg("circle", { cx: x, cy: y, r: radius }),
    drawName(mesh.node, x, y, 2 * radius - 12, names),
    svg("text", { class: "note", x, y: y + 17 }, mesh.alarms.length ? "alarm" : "this node"),
  );
}

function drawNeighbour({ neighbour, x, y, width, height }, names) {
  const [middle, level] = [x + width / 2, y + height / 2];
  return svg(
    "g",
    { class: `neighbour ${neighbour.tone}` },
    svg("title", {}, neighbour.name),
    svg("rect", { x, y, width, height, rx: 14 }),
    svg("circle", { cx: x + width - 12, cy: y + 12, r: 3.5 }),
    drawName(neighbour.name, middle, level - 1, width - 14, names),
    svg("text", { class: "note", x: middle, y: level + 16 }, caption(neighbour)),
  );
}

function caption({ flows }) {
  const link = flows.find((flow) => flow.role === "link");
  if (!link) return flows[0].role;
  const trip = link.round_trip_ms && `${format.amount(link.round_trip_ms)} ms`;
  if (link.kind === "rabbitmq") return trip ? `RabbitMQ · ${trip}` : "RabbitMQ";
  return trip ? `${trip} round trip` : "upstream";
}

function drawLane({ flow, points, label }) {
  const [a, b, c, d, e, f] = flow.inward ? points : points.toReversed();
  const path = `M${a}L${b}C${c} ${d} ${e}L${f}`;
  const [status, rank] = labelOf(flow, label.room);
  const width = labelWidth(status + rank);
  return svg(
    "g",
    { class: `lane ${flow.inward ? "inward" : "outward"} ${flow.tone} ${paceOf(flow)}` },
    svg("title", {}, `${describe(flow)}: ${flow.state}`, flow.reason ? ` (${flow.reason})` : null),
    drawTrack(path, e, f),
    svg("rect", { x: label.x - width / 2, y: label.y - 11, width, height: 22, rx: 11 }),
    svg("text", { x: label.x, y: label.y + 4 }, svg("tspan", {}, status), rank),
  );
}

function labelOf(flow, room) {
  const status = statusOf(flow);
  if (typeof flow.priority !== "number") return [status, ""];
  const long = ` · priority ${flow.priority}`;
  return [status, room >= 135 ? long : ` · p ${flow.priority}`];
}
