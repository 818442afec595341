// A page on which one drops, pastes or chooses images, and sees their readings.

import { $, element, marked } from "./dom.js";

const MAX_CARDS = 60;
const PICTURE_SIDE = 720;

/** `read` goes from a file to its readings. */
export function takeImages(read) {
  async function show(files) {
    for (const file of files) {
      const image = new Image();
      Object.assign(image, { alt: "", src: URL.createObjectURL(file) });
      const decoded = image.decode().then(() => true, () => false).finally(() => URL.revokeObjectURL(image.src));
      const card = element("figure", "");
      try {
        const readings = await read(file);
        const located = readings.filter(({ box }) => box);
        if (await decoded) card.append(located.length ? withBoxes(image, located) : image);
        card.append(...(readings.length ? readings.flatMap(described) : [element("small", "", "No text found")]));
      } catch (error) {
        card.replaceChildren(element("p", "error", error.message));
      }
      card.append(element("small", "name", file.name));
      $("readings").prepend(card);
      $("readings").children[MAX_CARDS]?.remove();
    }
  }

  $("files").onchange = ({ target }) => show([...target.files]).then(() => (target.value = ""));
  document.onpaste = (event) => show([...event.clipboardData.files]);
  document.ondragover = (event) => event.preventDefault();
  document.ondrop = (event) => {
    event.preventDefault();
    show([...event.dataTransfer.files]);
  };
  $("drop").hidden = false;
}

function described({ text, confidence, reason, characters = [] }) {
  const unsure = characters.flatMap((each, at) => (each.confidence < 0.9 ? [at] : []));
  const doubt = reason === "cut_off" ? ", but it may run off the edge" : reason ? ", doubtful" : "";
  const caption = `${Math.floor(100 * confidence)}% confidence${doubt}`;
  return [element("span", "text", ...marked(text, unsure)), element("small", "", caption)];
}

function withBoxes(image, readings) {
  const scale = PICTURE_SIDE / Math.max(image.naturalWidth, image.naturalHeight);
  const canvas = element("canvas", "");
  Object.assign(canvas, { width: Math.ceil(image.naturalWidth * scale), height: Math.ceil(image.naturalHeight * scale) });
  const pen = Object.assign(canvas.getContext("2d"), { lineWidth: 4, lineJoin: "round", font: "24px monospace" });
  pen.drawImage(image, 0, 0, canvas.width, canvas.height);
  for (const { box, text, reason } of readings) {
    const [xs, ys] = [0, 1].map((axis) => box.map((corner) => corner[axis] * scale));
    pen.strokeStyle = pen.fillStyle = reason ? "#ffc233" : "#2ee66b";
    pen.stroke(new Path2D(`M${xs.map((x, at) => `${x} ${ys[at]}`).join("L")}Z`));
    if (readings.length === 1) continue; // its text is just below
    const [left, top] = [Math.max(0, Math.min(...xs)), Math.max(0, Math.min(...ys) - 34)];
    pen.fillRect(left, top, pen.measureText(text).width + 12, 30);
    pen.fillStyle = "black";
    pen.fillText(text, left + 6, top + 23);
  }
  return canvas;
}
