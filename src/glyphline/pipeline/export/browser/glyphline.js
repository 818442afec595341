// Reads short text in the browser, as glyphline's Reader does in Python.
//
//   const reader = await loadReader(ort, "folder/with/the/model/");
//   const { text, confidence } = await reader.read(fileOrImageOrCanvas);

import { allows, Ctc } from "./ctc.js";
import { contrast, decode, resized, rounded, turned, unpadded } from "./pixels.js";

const MAX_WIDTH = 4096;

/** `ort` is the module onnxruntime-web. */
export async function loadReader(ort, folder) {
  const response = await fetch(`${folder}model.json`);
  if (!response.ok) throw new Error(`There is no model.json in ${folder}.`);
  const description = await response.json();
  if (description.format_version > 1) throw new Error("model.json needs a newer glyphline.js.");
  return new Reader(ort, await ort.InferenceSession.create(`${folder}model.onnx`), description);
}

class Reader {
  constructor(ort, session, { info, pattern, usual, sure, second_look }) {
    Object.assign(this, { ort, session, info, pattern, usual, sure, secondLook: second_look });
    this.symbols = [...info.alphabet];
    this.ctc = new Ctc(info.merge_repeated);
  }

  /** `source` is a file, an image element, a canvas, a video or ImageData. */
  async read(source) {
    const { info } = this;
    let image = await decode(source, info.channels);
    if (info.preprocessing.turns_tall && image.height >= 1.25 * image.width) image = turned(image);
    if (info.trims_padding) image = unpadded(image);
    const width = Math.max(1, rounded((image.width * info.height) / image.height));
    if (width > MAX_WIDTH) throw new Error(`The image is wider than ${MAX_WIDTH} pixels at the model's height.`);
    image = resized(image, width, info.height);

    let found = await this.#readOnce(image);
    if (info.both_ways_up) {
      const other = await this.#readOnce(turned(turned(image)));
      if (textProbability(other) > textProbability(found)) found = other;
    }
    if (info.second_look && found.probability && textProbability(found) < this.sure) found = await this.#readAugmented(found);
    const blank = info.calibration && contrast(image) <= info.calibration.least_contrast;
    return {
      text: found.labels.map((label) => this.symbols[label - 1]).join(""),
      confidence: blank || !textProbability(found) ? 0 : calibrated(found.probability, info.calibration?.text),
    };
  }

  async #frames({ data, width, height, channels }) {
    const image = new this.ort.Tensor("uint8", data, [1, height, width, channels]);
    const { data: scores, dims } = (await this.session.run({ image })).log_probs;
    const frame = (_, t) => Float64Array.from(scores.subarray(t * dims[2], (t + 1) * dims[2]), Math.exp);
    return Array.from({ length: dims[1] }, frame);
  }

  async #readOnce(image) {
    const frames = await this.#frames(image);
    return { image, frames, ...this.#best([frames]) };
  }

  /** Test-time augmentation: more views of the image, until one agrees with the first reading. */
  async #readAugmented({ image, frames, labels, probability }) {
    // More views will not help a clear image that simply does not fit the pattern.
    const free = this.ctc.greedy(frames);
    if (this.pattern && free.length && this.ctc.probability(free, frames) >= this.sure) return { labels, probability };
    const views = [frames];
    for (const [cut, stretch] of this.secondLook) {
      const width = Math.max(1, rounded((image.width * stretch) / (1 - 2 * cut)));
      views.push(await this.#frames(resized(image, width, image.height, cut)));
      if (`${this.ctc.greedy(views.at(-1))}` === `${labels}`) break;
    }
    return this.#best(views, [labels]);
  }

  /** The text with the highest mean probability, among each view's own and those `known`. */
  #best(views, known = []) {
    const { ctc, pattern, usual } = this;
    const mean = (labels) => views.reduce((sum, frames) => sum + ctc.probability(labels, frames), 0) / views.length;
    const ranked = (texts) =>
      texts.filter(Boolean).map((labels) => ({ labels, probability: mean(labels) })).sort((a, b) => b.probability - a.probability);
    const found = ranked([...known, ...views.map((frames) => (pattern ? ctc.search(frames, pattern) : ctc.greedy(frames)))]);
    const best = found[0] ?? { labels: [], probability: 0 };
    if (!usual || !best.labels.length || allows(usual, best.labels)) return best;
    const floor = best.probability / this.info.usual_format.odds;
    const fitting =
      found.find(({ labels }) => allows(usual, labels)) ?? ranked(views.map((frames) => ctc.search(frames, usual, floor)))[0];
    return fitting?.probability >= floor ? fitting : best;
  }
}

const textProbability = ({ labels, probability }) => (labels.length ? probability : 0);

function calibrated(probability, line) {
  if (!line) return probability;
  const bounded = Math.min(Math.max(probability, 1e-30), 1 - 1e-6);
  return 1 / (1 + Math.exp(-line.slope * Math.log(bounded / (1 - bounded)) - line.shift));
}
