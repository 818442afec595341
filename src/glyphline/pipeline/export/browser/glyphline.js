// Reads short text in the browser, as glyphline's Reader does in Python.
//
//   const reader = await loadReader(ort, "folder/with/the/model/");
//   const { text, confidence, doubtful, box } = await reader.read(fileOrImageOrCanvas);

import { allows, Ctc } from "./ctc.js";
import { apart, chance, cornersOf, isCutOff, Locator, PLAUSIBLE, Pyramid, sizeOf, upsideDown } from "./locator.js";
import { contrast, cropped, decode, resized, rounded, turned, unpadded, withChannels } from "./pixels.js";

const MAX_WIDTH = 4096;
const NOVELTY = "glyphline_novelty";
const [MAX_CANDIDATES, MAX_TEXTS] = [4, 64];
const [PLAINLY_UPRIGHT, WHOLE_IF_CUT_OFF, MIN_LEGIBLE, LIKELY_TEXT] = [0.95, 0.5, 0.02, 0.5];
const [MAX_TRIM, SHORTER_CUT_BELOW] = [0.12, 0.9];

/** `ort` is the module onnxruntime-web. `minConfidence` overrules the model's threshold for doubt. */
export async function loadReader(ort, folder, { minConfidence } = {}) {
  const response = await fetch(`${folder}model.json`);
  if (!response.ok) throw new Error(`There is no model.json in ${folder}.`);
  const description = await response.json();
  if (description.format_version > 2) throw new Error("model.json needs a newer glyphline.js.");
  // Appended, these bytes make the graph give its `NOVELTY` too.
  const file = await fetch(`${folder}model.onnx`);
  if (!file.ok) throw new Error(`There is no model.onnx in ${folder}.`);
  const whole = new Blob([await file.blob(), Uint8Array.from(description.novelty_output ?? [])]);
  const session = await ort.InferenceSession.create(new Uint8Array(await whole.arrayBuffer()));
  const locator = description.info.locator && (await ort.InferenceSession.create(`${folder}locator.onnx`));
  return new Reader(ort, session, locator, description, minConfidence);
}

class Reader {
  constructor(ort, session, locator, { info, pattern, usual, sure, second_look }, minConfidence) {
    Object.assign(this, { ort, session, info, pattern, usual, sure, secondLook: second_look });
    this.minConfidence = minConfidence ?? info.threshold?.confidence ?? 0;
    this.symbols = [...info.alphabet];
    this.ctc = new Ctc(info.merge_repeated);
    if (locator) this.locator = new Locator(async (image) => (await this.#run(locator, image)).cells, info.locator);
  }

  /** `source` is a file, an image element, a canvas, a video or ImageData. */
  async read(source) {
    if (!this.locator) return (await this.#readLine(await decode(source, this.info.channels))).reading;
    const [main] = (await this.#located(source, MAX_CANDIDATES)).sort((a, b) => b.prominence - a.prominence);
    return main?.reading ?? { text: "", confidence: 0, box: null, doubtful: true, reason: "no_text" };
  }

  /** Every text in a photograph, the likeliest first. */
  async readAll(source) {
    const found = this.locator ? await this.#located(source, MAX_TEXTS) : [{ reading: await this.read(source) }];
    return found.map(({ reading }) => reading).filter(({ text }) => text).sort((a, b) => b.confidence - a.confidence);
  }

  /** Boxes with their readings. */
  async #located(source, limit) {
    const photograph = new Pyramid(await decode(source, 3));
    const candidates = [];
    for (const found of await this.locator.find(photograph, limit))
      for (const box of found.upright < PLAINLY_UPRIGHT ? [found, upsideDown(found)] : [found]) {
        const crop = photograph.cut(box, this.info.height);
        if (!crop) continue;
        const [cutOff, isText] = [isCutOff(box, photograph), box.whole ? 1 : chance(box.score)];
        const line = await this.#readLine(withChannels(crop, this.info.channels), { box, isText, cutOff });
        if (box.score >= PLAUSIBLE || line.legibility >= MIN_LEGIBLE * isText) candidates.push({ ...box, ...line });
      }
    return apart(candidates, ({ legibility }) => legibility);
  }

  /** A `place` has the box that the image was cut from, the chance that it holds such a text, and whether that is cut off. */
  async #readLine(image, place) {
    const { info } = this;
    const tall = info.preprocessing.turns_tall && image.height >= 1.25 * image.width;
    if (tall) image = turned(image);
    if (info.trims_padding) image = unpadded(image);
    const width = Math.max(1, rounded((image.width * info.height) / image.height));
    if (width > MAX_WIDTH) throw new Error(`The image is wider than ${MAX_WIDTH} pixels at the model's height.`);
    image = resized(image, width, info.height);

    let found = await this.#readViews(image);
    const columns = rounded(Math.min(Math.min(place && !tall ? place.box.margin : 0, MAX_TRIM) * image.height, width / 4));
    if (columns && found.probability && textProbability(found) < SHORTER_CUT_BELOW) {
      const shorter = await this.#readViews(cropped(image, columns, 0, width - 2 * columns, image.height));
      found = { ...found, ...this.#best([...found.views, ...shorter.views], [found.labels, shorter.labels]) };
    }
    const blank = (info.calibration && contrast(image) <= info.calibration.least_contrast) || !textProbability(found);
    const unusual = place && !place.box.whole && this.usual && !allows(this.usual, found.labels);
    const { isText = 1, cutOff = false } = place ?? {};
    const fitting = (place?.box.upright ?? 1) / (unusual ? info.usual_format.odds : 1);
    const corners = place && cornersOf(place.box);
    let legibility = blank ? 0 : isText * fitting * found.probability;
    const unsure = isText < LIKELY_TEXT || (place && !place.box.whole && legibility < MIN_LEGIBLE);
    let reason = cutOff ? "cut_off" : unsure ? "unsure" : null;
    if (cutOff) legibility *= WHOLE_IF_CUT_OFF;
    const prominence = place && !reason && !blank ? 1 + sizeOf(place.box) ** 3 * Math.sqrt(legibility) : legibility;
    const whole = cutOff ? (info.calibration?.whole_if_cut_off ?? WHOLE_IF_CUT_OFF) : 1;
    const probability = Math.min(1, isText / LIKELY_TEXT) * fitting * found.probability;
    const confidence = blank ? 0 : whole * calibrated(probability, info.calibration?.text);
    if (blank) reason = found.probability ? "no_text" : "no_fit";
    else if (found.novelty > 1 && reason !== "cut_off") reason = "unfamiliar";
    else if (confidence < this.minConfidence) reason ??= "unsure";
    const text = found.labels.map((label) => this.symbols[label - 1]).join("");
    const box = corners?.map((_, at) => corners[(at + tall + 2 * found.upsideDown) % 4]) ?? null;
    return { reading: { text, confidence, box, doubtful: Boolean(reason), reason }, legibility, prominence };
  }

  async #readViews(image) {
    let found = { ...(await this.#readOnce(image)), upsideDown: false };
    if (this.info.both_ways_up) {
      const other = await this.#readOnce(turned(turned(image)));
      if (textProbability(other) > textProbability(found)) found = { ...other, upsideDown: true };
    }
    const unsure = this.info.second_look && found.probability && textProbability(found) < this.sure;
    return unsure ? { ...found, ...(await this.#readAugmented(found)) } : found;
  }

  #run(session, { data, width, height, channels }) {
    return session.run({ image: new this.ort.Tensor("uint8", data, [1, height, width, channels]) });
  }

  async #frames(image) {
    const outputs = await this.#run(this.session, image);
    const { data: scores, dims } = outputs.log_probs;
    const frame = (_, t) => Float64Array.from(scores.subarray(t * dims[2], (t + 1) * dims[2]), Math.exp);
    return Object.assign(Array.from({ length: dims[1] }, frame), { novelty: outputs[NOVELTY]?.data[0] ?? 0 });
  }

  async #readOnce(image) {
    const frames = await this.#frames(image);
    return { image, views: [frames], novelty: frames.novelty, ...this.#best([frames]) };
  }

  /** Test-time augmentation: more views of the image, until one agrees with the first reading. */
  async #readAugmented({ image, views: [frames], labels, probability }) {
    // More views will not help a clear image that simply does not fit the pattern.
    const free = this.ctc.greedy(frames);
    if (this.pattern && free.length && this.ctc.probability(free, frames) >= this.sure) return { labels, probability };
    const views = [frames];
    for (const [cut, stretch] of this.secondLook) {
      const width = Math.max(1, rounded((image.width * stretch) / (1 - 2 * cut)));
      views.push(await this.#frames(resized(image, width, image.height, cut)));
      if (`${this.ctc.greedy(views.at(-1))}` === `${labels}`) break;
    }
    return { views, ...this.#best(views, [labels]) };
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
