// Sure suggestions, confirmed many at a time.

import { get, picture } from "./api.js";
import { $, element } from "./dom.js";

let items = [];
let last = "";

const cards = () => [...$("grid").children];
const isChosen = (card) => card.getAttribute("aria-pressed") === "true";

function count() {
  $("chosen").textContent = cards().filter(isChosen).length;
}

function card(item) {
  const made = element("button", "", picture(item.name), element("span", "text", item.suggestion));
  made.title = item.name;
  made.setAttribute("aria-pressed", "true");
  made.onclick = () => {
    made.setAttribute("aria-pressed", !isChosen(made));
    count();
  };
  return made;
}

/** The next grid, or with `restart`, the first. What was left out does not come again. */
export async function load(restart) {
  if (restart) last = "";
  items = [];
  $("grid").replaceChildren();
  $("confirm").hidden = true;
  $("grid-note").textContent = "Reading…";
  const found = await get("sure", { after: last });
  const made = found.items.map(card);
  await Promise.allSettled(made.map((each) => each.firstChild.decode()));
  [items, last] = [found.items, found.last ?? last];
  $("grid").replaceChildren(...made);
  $("confirm").hidden = !items.length;
  $("grid-note").textContent = items.length
    ? "Leave out what is wrong, with a click or with the arrows and Space. You type those later."
    : "No suggestion for the next images is sure. Type some more, or train a model for --model.";
  made[0]?.focus();
  count();
}

export const isEmpty = () => !items.length;

export function answers() {
  const chosen = items.filter((_, at) => isChosen(cards()[at]));
  return chosen.map(({ name, suggestion, text }) => ({ name, text: suggestion, source: "accepted", was: text }));
}

export function move(key) {
  const all = cards();
  const columns = all.filter((each) => each.offsetTop === all[0].offsetTop).length;
  const step = { ArrowLeft: -1, ArrowRight: 1, ArrowUp: -columns, ArrowDown: columns }[key];
  all[Math.max(0, all.indexOf(document.activeElement) + step)]?.focus();
}
