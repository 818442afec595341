// A whole photograph's texts and their boxes. The field holds the current one.
// Changes stay in the item's `edit` until they are saved, so they outlast a skip.

import { picture } from "./api.js";
import { $, element } from "./dom.js";
import { mark } from "./photograph.js";

const ENLARGED_SIDE = 800;

let item = null; // null while a crop is shown
let edit = null; // `texts`, and the place of the `current` one
let found = null; // a model's box, which is never saved unless it is corrected
let readOnly = false;
let choose = null;

export const isOpen = () => Boolean(item);
export const box = () => edit.texts[edit.current].box;
export const onChoice = (listener) => (choose = listener);

/** The current text, if boxes or texts have been changed; it may be null. Otherwise undefined. */
export const edited = () => (item?.edit ? edit.texts[edit.current].text || (edit.current ? "" : null) : undefined);

export const isLaborious = () => edit.texts.length > 1 || Boolean(box());

export function open(shown, modelsBox, kind) {
  [item, found, readOnly] = [shown || null, modelsBox || null, kind === "review"];
  if (!item) return;
  const saved = [{ text: "", box: item.box }, ...item.others.map((each) => ({ ...each }))];
  edit = item.edit ?? { texts: saved, current: 0 };
  const unboxed = saved.findIndex((each) => !each.box);
  if (kind === "boxes" && !item.edit && unboxed > 0) [saved[0].text, edit.current, item.edit] = [item.text, unboxed, edit];
  show();
}

export function setBox(corners) {
  edit.texts[edit.current].box = corners;
  item.edit = edit;
  show();
}

/** Keeps what was `typed`, and gives the text at `place`, or an empty one for null. */
export function switchTo(place, typed) {
  edit.texts[edit.current].text = typed;
  if (place === null && !typed) return "";
  edit.current = place ?? edit.texts.push({ text: "", box: null }) - 1;
  [item.edit, found] = [edit, null];
  show();
  return edit.texts[edit.current].text;
}

/** With what was `typed` as the current text. One that has been emptied is dropped. */
export function answer(typed) {
  if (!item) return { text: typed };
  const all = edit.texts.with(edit.current, { text: typed, box: box() });
  const unlabelled = (each) => item.others.some(({ text, box }) => !text && `${box}` === `${each.box}`);
  const [first, ...others] = all.filter((each) => each.text.trim() || (each.box && unlabelled(each)));
  return { text: "", ...first, others };
}

function show() {
  const shown = box() ?? found;
  const others = edit.texts.filter((each, at) => each.box && at !== edit.current);
  mark(box(), found, others.map((each) => each.box));
  const enlarged = shown ? picture(item.name, { box: shown, side: ENLARGED_SIDE }) : new Image();
  $("enlarged").replaceWith(Object.assign(enlarged, { id: "enlarged", alt: "The box, enlarged", hidden: !shown }));
  $("box-note").textContent = note();
  const buttons = edit.texts.map(({ text }, at) => {
    const button = element("button", "text", at === edit.current ? `Text ${at + 1}` : text || "…");
    button.setAttribute("aria-current", at === edit.current);
    button.onclick = () => choose(at);
    button.onmousedown = (event) => event.preventDefault(); // the field keeps the keyboard
    return button;
  });
  $("texts").replaceChildren(...(buttons.length > 1 ? buttons : []));
}

function note() {
  if (readOnly) return found ? "Where the model read" : "The model found no text here.";
  if (box()) return "Your box. Drag a corner to fit it.";
  if (found) return "The model's box. Drag to correct it.";
  if (matchMedia("(hover: none)").matches) return "Drag to draw a box round the text.";
  return "Scroll to zoom, and Shift-drag to move. Drag to draw a box round the text.";
}
