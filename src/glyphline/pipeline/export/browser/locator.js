// Finding text in a photograph, as glyphline's reading/locator.py does, which gives the reasons.
// A box is a parallelogram: its centre, and its width and height as vectors `along` and `down`.

import { cropped, halved, made, resized, rounded, warped } from "./pixels.js";

const [STRIDE, UNIT, CHANNELS, OUTSIDE] = [8, 32, 10, 128];
const WINDOW = { width: 160, height: 80, textSize: 56, aspects: [1.6, 4] };
const [MIN_SCORE, SCORE_MARGIN, UNUSUAL_SIZE] = [-3, 2.5, 1.35];
const [SCALE_STEP, MAX_SIDE, MAX_ENLARGEMENT, MAX_RESIZE] = [2.5, 2048, 2, 2];
const [WEAK_PROPOSAL, CLEAR_END] = [-1, 0.25];
export const PLAUSIBLE = -2;

const sum = (...terms) => [0, 1].map((axis) => terms.reduce((total, term) => total + term[axis], 0));
const times = ([x, y], factor) => [x * factor, y * factor];
const cross = ([x, y], [u, v]) => x * v - y * u;
const widthOf = (box) => Math.hypot(...box.along);
const heightOf = (box) => Math.abs(cross(box.along, box.down)) / widthOf(box);
export const sizeOf = (box) => Math.sqrt(Math.abs(cross(box.along, box.down)));
const clamped = (value, low, high) => Math.min(Math.max(value, low), high);
export const chance = (logOdds) => 1 / (1 + Math.exp(-logOdds));

/** Clockwise from the first character's top left. */
export const cornersOf = ({ centre, along, down }) =>
  [[-0.5, -0.5], [0.5, -0.5], [0.5, 0.5], [-0.5, 0.5]].map(([a, b]) => sum(centre, times(along, a), times(down, b)));

export const upsideDown = (box) => ({ ...box, along: times(box.along, -1), down: times(box.down, -1), upright: 1 - box.upright });

export function isCutOff(box, { width, height }) {
  const reach = cornersOf({ ...lengthened(box, CLEAR_END + 0.6 * box.margin), down: times(box.down, 0.9) });
  return !box.whole && reach.some(([x, y]) => x < 0 || y < 0 || x > width || y > height);
}

const lengthened = (box, margin) => ({ ...box, along: times(box.along, 1 + (2 * margin * heightOf(box)) / widthOf(box)) });

/** From its centre, in the box's own width and height. */
function distance({ centre, along, down }, point) {
  const off = sum(point, times(centre, -1));
  return Math.max(Math.abs(cross(off, down)), Math.abs(cross(along, off))) / Math.abs(cross(along, down));
}

const overlap = (one, other) => distance(one, other.centre) <= 0.5 || distance(other, one.centre) <= 0.5;

/** Non-maximum suppression. */
export function apart(boxes, merit = ({ score }) => score) {
  const ranked = boxes.sort((a, b) => merit(b) - merit(a));
  return ranked.reduce((kept, box) => (kept.some((other) => overlap(box, other)) ? kept : [...kept, box]), []);
}

/** An RGB image at the resolutions that are asked of it. */
export class Pyramid {
  constructor(image) {
    Object.assign(this, { width: image.width, height: image.height, levels: [image] });
  }

  level(maxReduction) {
    const at = Math.max(0, Math.floor(Math.log2(Math.min(maxReduction, this.width, this.height))));
    while (this.levels.length <= at) this.levels.push(halved(this.levels.at(-1)));
    const image = this.levels[at];
    return [image, ([x, y]) => [(x * image.width) / this.width, (y * image.height) / this.height]];
  }

  /** The text of a box, straightened, or null if its middle lies beyond the edge. */
  cut(found, readerHeight) {
    const box = lengthened(found, found.margin);
    const [image, scaled] = this.level(Math.min(widthOf(box), heightOf(box)) / (2 * readerHeight));
    const corners = cornersOf(box).map(scaled);
    const [x, y] = scaled(box.centre);
    if (x < 0 || y < 0 || x > image.width || y > image.height) return null;
    const [[left, top], [right, alsoTop], [alsoRight, bottom], [alsoLeft, alsoBottom]] = corners.map(([x, y]) =>
      [rounded(clamped(x, 0, image.width)), rounded(clamped(y, 0, image.height))]);
    const level = top === alsoTop && right === alsoRight && bottom === alsoBottom && left === alsoLeft;
    if (level && left < right && top < bottom) return cropped(image, left, top, right - left, bottom - top);
    const [along, down] = [scaled(box.along), scaled(box.down)];
    const [width, height] = [along, down].map((side) => Math.max(1, rounded(Math.hypot(...side))));
    return warped(image, width, height, corners[0], times(along, 1 / width), times(down, 1 / height), 0);
  }
}

export class Locator {
  /** `run` takes an RGB image to a promise of the network's output tensor. */
  constructor(run, info) {
    Object.assign(this, { run, info });
  }

  async find(photograph, limit) {
    const { width, height } = photograph;
    const { crop_aspects: [narrow, wide], score_offset: offset, search_size: searchSize, end_margin: margin } = this.info;
    const [crops, found] = [[], []];
    if (narrow <= width / height && width / height <= wide) {
      const whole = { centre: [width / 2, height / 2], along: [width, 0], down: [0, height], upright: 1 };
      const inner = await this.#refinedOnce(photograph, whole);
      const fills = Math.min(widthOf(inner) / width, heightOf(inner) / height) >= this.info.crop_share;
      if (inner.score < MIN_SCORE || !fills) found.push(...[await this.#refined(photograph, inner)].filter(({ score }) => score >= 0));
      else crops.push({ ...whole, score: inner.score - offset, whole: true, margin: 0 });
      if (crops[0]?.score >= 0) return crops;
    }
    const [small, large] = this.info.text_sizes;
    const longest = Math.max(width, height);
    let side = Math.min(searchSize, MAX_ENLARGEMENT * longest);
    for (let finer = false; ; finer = true) {
      for (const proposal of await this.#proposals(photograph, finer ? [side] : [side, side / SCALE_STEP], limit)) {
        if (proposal.score < WEAK_PROPOSAL && found.some(({ score }) => score >= offset)) break;
        const box = await this.#refined(photograph, proposal);
        const size = sizeOf(box) / longest;
        const unusual = Math.log(Math.max(1, small / size, size / large)) / Math.log(UNUSUAL_SIZE);
        if (box.score >= (finer ? SCORE_MARGIN : 0)) found.push({ ...box, score: box.score - SCORE_MARGIN * Math.min(1, unusual) });
      }
      const next = Math.min(side * SCALE_STEP, MAX_SIDE, longest);
      const plausible = crops[0]?.score >= PLAUSIBLE || found.some(({ score }) => score >= Math.max(0, offset + PLAUSIBLE));
      if (plausible || next <= 1.5 * side) break;
      side = next;
    }
    return [...crops, ...apart(found).map((box) => ({ ...box, score: box.score - offset, margin }))];
  }

  async #proposals(photograph, sides, limit) {
    const found = [];
    for (const side of sides) {
      const zoom = side / Math.max(photograph.width, photograph.height);
      const [width, height] = [photograph.width, photograph.height].map((each) => Math.max(1, rounded(each * zoom)));
      const { data } = resized(photograph.level(photograph.width / width)[0], width, height);
      const padded = made(16 * Math.ceil(width / 16), 16 * Math.ceil(height / 16), 3, (x, y, c) =>
        x < width && y < height ? data[3 * (y * width + x) + c] : OUTSIDE);
      const view = [[0, 0], [photograph.width / width, 0], [0, photograph.height / height]];
      found.push(...detections(await this.run(padded), limit).map((box) => placed(box, view)));
    }
    return apart(found).slice(0, limit);
  }

  async #refined(photograph, proposal) {
    const first = await this.#refinedOnce(photograph, proposal);
    if (first.score < MIN_SCORE) return first;
    const second = await this.#refinedOnce(photograph, first);
    return { ...second, score: (first.score + second.score) / 2 };
  }

  async #refinedOnce(photograph, box) {
    const aspect = widthOf(box) / heightOf(box);
    const stretch = Math.sqrt(clamped(aspect, ...WINDOW.aspects));
    const across = times(box.along, 1 / stretch / WINDOW.textSize);
    const down = times([-box.along[1], box.along[0]], stretch / aspect / WINDOW.textSize);
    const view = [sum(box.centre, times(across, -WINDOW.width / 2), times(down, -WINDOW.height / 2)), across, down];
    const [image, scaled] = photograph.level(1.4 * Math.min(Math.hypot(...across), Math.hypot(...down)));
    const cells = await this.run(warped(image, WINDOW.width, WINDOW.height, ...view.map(scaled), OUTSIDE));
    const similar = (each) => Math.abs(Math.log(sizeOf(each) / WINDOW.textSize)) < Math.log(MAX_RESIZE);
    const near = detections(cells, 3).filter(similar).map((each) => placed(each, view));
    return near.find((each) => overlap(each, box)) ?? { ...box, score: -Infinity };
  }
}

function placed(box, [origin, across, down]) {
  const mapped = ([x, y]) => sum(times(across, x), times(down, y));
  return { ...box, centre: sum(origin, mapped(box.centre)), along: mapped(box.along), down: mapped(box.down) };
}

function detections({ data, dims: [, rows, columns] }, limit) {
  let cells = [];
  for (let at = 0; at < rows * columns; at++) {
    if (data[at * CHANNELS] < MIN_SCORE) continue;
    const [score, x, y, wide, high, ...rest] = data.subarray(at * CHANNELS, (at + 1) * CHANNELS);
    const [left, top] = [at % columns, Math.floor(at / columns)].map((place) => (place + 0.5) * STRIDE);
    cells.push([score, left + x * UNIT, top + y * UNIT, clamped(wide, -3, 3), clamped(high, -3, 3), ...rest]);
  }
  const found = [];
  while (cells.length && found.length < limit) {
    const best = decoded(cells.reduce((a, b) => (b[0] > a[0] ? b : a)));
    const agreeing = cells.filter((cell) => distance(best, cell.slice(1, 3)) < 0.3);
    const weighted = (value) => agreeing.reduce((total, cell) => total + chance(cell[0]) ** 2 * value(cell), 0);
    const mean = agreeing[0].map((_, channel) => weighted((cell) => cell[channel]) / weighted(() => 1));
    found.push({ ...decoded(mean), score: best.score });
    cells = cells.filter((cell) => distance(best, cell.slice(1, 3)) > 0.5);
  }
  return found;
}

function decoded([score, x, y, wide, high, cos, sin, shear, right, below]) {
  const angle = Math.atan2(sin, cos) / 2;
  const agreement = right * Math.cos(angle) + below * Math.sin(angle);
  const along = times([Math.cos(angle), Math.sin(angle)], agreement < 0 ? -1 : 1);
  const down = times(sum([-along[1], along[0]], times(along, shear)), UNIT * Math.exp(high));
  return { centre: [x, y], along: times(along, UNIT * Math.exp(wide)), down, score, upright: chance(Math.abs(agreement)) };
}
