// A whole photograph: zooming it, and its texts' boxes. Corners are pixels of the unturned image.

import { $ } from "./dom.js";

const SVG = "http://www.w3.org/2000/svg";
const MAX_ZOOM = 16, QUICK_ZOOM = 4;
const MIN_DRAG = 6; // pixels on the screen; a shorter drag is a click
const HANDLE = 6;
const stage = $("stage"), frame = $("frame"), overlay = $("overlay");

let size = null; // of the unturned image; null while a crop is shown
let turns = 0, zoom = 1;
let boxes = { own: null, found: null, others: [] };
let onDrawn = null; // null if boxes cannot be changed
let drag = null;
let pointer = null;

const turnedSize = () => (turns % 2 ? size.toReversed() : size);

/** Quarter turns clockwise, of a point in an image of that size. */
function turned([x, y], [width, height], times) {
  return times ? turned([height - y, x], [height, width], times - 1) : [x, y];
}

const unturned = (corners) => corners.map((point) => turned(point, turnedSize(), (4 - turns) % 4));

export function show(imageSize, quarterTurns, drawn) {
  [size, turns, onDrawn, zoom, drag] = [imageSize, quarterTurns, drawn, 1, null];
  document.body.classList.toggle("photograph", Boolean(size));
  if (size) stage.classList.remove("zoomed");
  stage.classList.toggle("drawing", Boolean(size && drawn));
  layOut();
}

export function mark(own, found, others) {
  boxes = { own, found, others };
  paint();
}

export function toggleZoom() {
  if (!size) return stage.classList.toggle("zoomed");
  const box = (boxes.own ?? boxes.found)?.map((point) => turned(point, size, turns));
  const { left, top, width, height } = stage.getBoundingClientRect();
  const middle = [left + width / 2, top + height / 2];
  const centre = box && [0, 1].map((axis) => (box[0][axis] + box[2][axis]) / 2);
  zoomTo(zoom > 1 ? 1 : QUICK_ZOOM, centre ?? inImage(pointer ?? middle), centre ? middle : (pointer ?? middle));
}

function layOut() {
  if (!size) return frame.removeAttribute("style");
  const [width, height] = turnedSize();
  const scale = zoom * Math.min(stage.offsetWidth / width, stage.offsetHeight / height);
  Object.assign(frame.style, { width: `${Math.floor(width * scale)}px`, height: `${Math.floor(height * scale)}px` });
  overlay.setAttribute("viewBox", `0 0 ${width} ${height}`);
  paint();
}

/** So that a `point` of the turned image comes to lie at a `place` on the screen. */
function zoomTo(wanted, point, place) {
  zoom = Math.min(Math.max(wanted, 1), MAX_ZOOM);
  layOut();
  const { left, top, width } = frame.getBoundingClientRect();
  const scale = width / turnedSize()[0];
  stage.scrollBy(left + point[0] * scale - place[0], top + point[1] * scale - place[1]);
}

function inImage([x, y]) {
  const { left, top, width, height } = frame.getBoundingClientRect();
  const shares = [(x - left) / width, (y - top) / height];
  return shares.map((share, axis) => Math.round(Math.min(Math.max(share, 0), 1) * turnedSize()[axis]));
}

function shape(tag, className, attributes) {
  const made = document.createElementNS(SVG, tag);
  for (const [name, value] of Object.entries({ class: className, ...attributes })) made.setAttribute(name, value);
  return made;
}

function paint() {
  if (!size) return overlay.replaceChildren();
  const shown = (box) => box.map((point) => turned(point, size, turns));
  const outline = (box, kind) => shape("polygon", kind, { points: shown(box).join(" ") });
  const current = drag?.box ?? boxes.own ?? boxes.found;
  const r = (HANDLE * turnedSize()[0]) / (frame.offsetWidth || 1);
  const handles = current && onDrawn ? shown(current) : [];
  overlay.replaceChildren(
    ...boxes.others.map((box) => outline(box, "other")),
    ...(current ? [outline(current, drag?.box || boxes.own ? "own" : "found")] : []),
    ...handles.map(([cx, cy], corner) => shape("circle", corner ? "" : "first", { cx, cy, r, "data-corner": corner })),
  );
}

/** Whether the corners run clockwise round an area, without crossing. */
const isConvex = (box) =>
  box.every(([x, y], at) => {
    const [[nextX, nextY], [lastX, lastY]] = [box[(at + 1) % 4], box[(at + 2) % 4]];
    return (nextX - x) * (lastY - nextY) - (nextY - y) * (lastX - nextX) > 0;
  });

frame.onpointerdown = (event) => {
  if (!size) return;
  const start = [event.clientX, event.clientY];
  const pans = event.button || event.shiftKey || !onDrawn;
  drag = { start, pans, from: inImage(start), corner: event.target.dataset.corner, box: null };
  frame.setPointerCapture(event.pointerId);
};

frame.onpointermove = (event) => {
  pointer = [event.clientX, event.clientY];
  if (!drag) return;
  const moved = pointer.map((value, axis) => value - drag.start[axis]);
  if (drag.pans) {
    stage.scrollBy(-moved[0], -moved[1]);
    drag.start = pointer;
  } else if (drag.corner) {
    const box = (boxes.own ?? boxes.found).with(Number(drag.corner), unturned([inImage(pointer)])[0]);
    if (isConvex(box)) drag.box = box;
  } else {
    const [[left, right], [top, bottom]] = inImage(pointer).map((value, axis) => [value, drag.from[axis]].sort((a, b) => a - b));
    const box = unturned([[left, top], [right, top], [right, bottom], [left, bottom]]);
    drag.box = Math.min(...moved.map(Math.abs)) >= MIN_DRAG && isConvex(box) ? box : null;
  }
  paint();
};

frame.onpointerup = frame.onpointercancel = (event) => {
  const box = event.type === "pointerup" && drag?.box;
  drag = null;
  if (box) onDrawn(box.map((point) => point.map(Math.round)));
  paint();
};

frame.onpointerleave = () => (pointer = null);
frame.oncontextmenu = frame.onmousedown = (event) => size && event.preventDefault(); // the field keeps the keyboard
stage.addEventListener(
  "wheel",
  (event) => {
    if (!size) return;
    event.preventDefault();
    const place = [event.clientX, event.clientY];
    zoomTo(zoom * 2 ** (-Math.sign(event.deltaY) * Math.min(Math.abs(event.deltaY), 100) / 200), inImage(place), place);
  },
  { passive: false },
);
addEventListener("resize", layOut);
