// Where the whole mesh's parts go. Regions stand in a ring, at most two to a row, so no boxes overlap.

const HEIGHT = 62;
const MARGIN = 28;
const APART = 9; // Each lane keeps to one side, as most have one that runs the other way.

const between = (a, b, share) => ({ x: a.x + (b.x - a.x) * share, y: a.y + (b.y - a.y) * share });

/** Each box is its middle, with a width and a height. They go clockwise from the top. */
export function ring(count, room) {
  const width = Math.min(184, room / 2 - 40);
  const rows = Math.ceil(count / 2);
  const pitch = Math.max(HEIGHT + 50, 230 / Math.max(1, rows - 1));
  const height = Math.max(200, (rows - 1) * pitch + HEIGHT + 2 * MARGIN);
  const reach = Math.min(200 + 40 * count, 480, (room - width) / 2 - 10);
  const alone = count % 2;
  const boxes = Array.from({ length: count }, (_, index) => {
    const row = index < rows ? index : count - 1 - index + alone;
    const side = alone && index === 0 ? 0 : index < rows ? 1 : -1;
    const bulge = rows > 2 ? Math.sin((Math.PI * (row + 0.5)) / rows) ** 0.7 : 1;
    const x = room / 2 + side * Math.max(width / 2 + 28, reach * bulge);
    return { x, y: height / 2 + (row - (rows - 1) / 2) * pitch, width, height: HEIGHT };
  });
  return { height, boxes, middle: { x: room / 2, y: height / 2 } };
}

/** The three points of a quadratic curve. `bend` draws it towards `middle`, clear of the boxes on its way. */
export function curve(from, to, middle, bend) {
  const length = Math.hypot(to.x - from.x, to.y - from.y);
  const aside = ({ x, y }) => ({
    x: x - (APART * (to.y - from.y)) / length,
    y: y + (APART * (to.x - from.x)) / length,
  });
  const control = aside(between(between(from, to, 0.5), middle, bend));
  return [edge(from, aside(from), control), control, edge(to, aside(to), control)];
}

/** Where the way from `inside` to `outside` has just left the box. */
function edge(box, inside, outside) {
  const share = (axis, size) => {
    const way = outside[axis] - inside[axis];
    return way ? (box[axis] + Math.sign(way) * (size / 2 + 7) - inside[axis]) / way : Infinity;
  };
  return between(inside, outside, Math.min(share("x", box.width), share("y", box.height)));
}

/** A box of this width on the curve that meets none of `taken`, if there is room for one. */
export function labelOn([start, control, end], width, taken) {
  const meet = (a, b) =>
    Math.abs(a.x - b.x) < (a.width + b.width) / 2 + 2 && Math.abs(a.y - b.y) < (a.height + b.height) / 2 + 2;
  return [0.32, 0.22, 0.45, 0.6, 0.75]
    .map((share) => between(between(start, control, share), between(control, end, share), share))
    .map((point) => ({ ...point, width, height: 22 }))
    .find((label) => !taken.some((box) => meet(label, box)));
}
