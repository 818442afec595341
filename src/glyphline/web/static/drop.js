// A page on which one drops, pastes or chooses images, and sees their readings.

import { $, element, marked } from "./dom.js";

const MAX_CARDS = 60;

/** `read` goes from a file to its reading. */
export function takeImages(read) {
  async function show(files) {
    for (const file of files) {
      const image = new Image();
      Object.assign(image, { alt: "", src: URL.createObjectURL(file) });
      image.decode().catch(() => image.remove()).finally(() => URL.revokeObjectURL(image.src));
      const card = element("figure", "", image);
      try {
        const { text, confidence, characters = [] } = await read(file);
        const unsure = characters.flatMap((each, at) => (each.confidence < 0.9 ? [at] : []));
        const caption = text ? `${Math.floor(100 * confidence)}% confidence` : "No text found";
        card.append(element("span", "text", ...marked(text, unsure)), element("small", "", caption));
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
