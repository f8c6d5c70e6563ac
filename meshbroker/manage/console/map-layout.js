// Where the map's parts go. Each flow has a level stretch of its own for its label, so none overlap.
// A lane's `points` are those of a line, a cubic curve and a line, from the neighbour to the hub.

const LANE = 34;
const GAP = 26;
const NARROW = 600;

export function layOut(neighbours, width) {
  return (width < NARROW ? stacked : sideBySide)(neighbours, width);
}

/** Boxes one below the other, each tall enough for its lanes. */
function column(neighbours, top, x, width) {
  let y = top;
  const boxes = neighbours.map((neighbour) => {
    const height = Math.max(2, neighbour.flows.length) * LANE + 4;
    const box = { neighbour, x, y, width, height };
    y += height + GAP;
    return box;
  });
  const lanes = boxes.flatMap((box) =>
    box.neighbour.flows.map((flow, index, all) => ({
      flow,
      y: box.y + box.height / 2 + (index - (all.length - 1) / 2) * LANE,
    })),
  );
  return { boxes, lanes, height: Math.max(0, y - GAP - top) };
}

/** An offset for each of `count` lanes where they meet the hub. */
const fan = (index, count, room) => (index - (count - 1) / 2) * Math.min(22, room / count);

function sideBySide(neighbours, width) {
  const boxWidth = width < 800 ? 120 : 152;
  const inset = Math.max(12, (width - 1040) / 2);
  const half = Math.ceil(neighbours.length / 2);
  const sides = [neighbours.slice(0, half), neighbours.slice(half)];
  const heights = sides.map((side) => column(side, 0, 0, 0).height);
  const height = Math.max(280, ...heights.map((each) => each + 48));
  const hub = { x: width / 2, y: height / 2, radius: 54 };
  const parts = sides.map((side, index) => {
    const toward = index ? -1 : 1;
    const lift =
      side.length === 1 && neighbours.length === 2
        ? -toward * Math.min(56, (height - heights[index]) / 2 - 24)
        : 0;
    const x = index ? width - inset - boxWidth : inset;
    const { boxes, lanes } = column(side, (height - heights[index]) / 2 + lift, x, boxWidth);
    const start = (index ? x : x + boxWidth) + toward * 5;
    const end = hub.x - toward * (hub.radius + 12);
    const level = Math.min(196, Math.abs(end - start) * 0.62);
    const turn = start + toward * level;
    const straight = end - toward * 10;
    const middle = (turn + straight) / 2;
    const laid = lanes.map(({ flow, y }, place) => {
      const to = hub.y + fan(place, lanes.length, 76);
      const points = [
        [start, y],
        [turn, y],
        [middle, y],
        [middle, to],
        [straight, to],
        [end, to],
      ];
      return { flow, points, label: { x: start + toward * (level / 2 + 8), y, room: level - 20 } };
    });
    return { boxes, lanes: laid };
  });
  return {
    height,
    hub,
    boxes: parts.flatMap(({ boxes }) => boxes),
    lanes: parts.flatMap(({ lanes }) => lanes),
  };
}

function stacked(neighbours, width) {
  const hub = { x: neighbours.length ? 66 : width / 2, y: 70, radius: 48 };
  const boxWidth = Math.min(152, width * 0.33);
  const { boxes, lanes, height } = column(neighbours, 144, width - boxWidth - 10, boxWidth);
  const start = width - boxWidth - 15;
  const laid = lanes.map(({ flow, y }, place) => {
    const x = hub.x - fan(place, lanes.length, 56);
    const points = [
      [start, y],
      [x + 18, y],
      [x + 8, y],
      [x, y - 8],
      [x, y - 18],
      [x, hub.y + hub.radius + 10],
    ];
    const left = hub.x + 36;
    return { flow, points, label: { x: (left + start - 10) / 2, y, room: start - 10 - left } };
  });
  return { height: 144 + height + (height && 16), hub, boxes, lanes: laid };
}
