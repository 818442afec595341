// Confident suggestions, confirmed many at a time.

import { get, picture, state } from "./api.js";
import { $, element } from "./dom.js";

const STORED = `left-out-${state.id}`;
const leftOut = new Set(JSON.parse(localStorage.getItem(STORED)));
let entries = []; // each has its item, its card, and whether that has been wholly in view
let last = "";

const cards = () => entries.map(({ card }) => card);
const chosen = () => entries.filter(({ item, seen }) => seen && !leftOut.has(item.name));

function count() {
  const bottom = Math.min(innerHeight, $("confirm").parentElement.getBoundingClientRect().top);
  for (const entry of $("many").hidden ? [] : entries) {
    const box = entry.card.getBoundingClientRect();
    entry.seen ||= box.top > -8 && box.bottom < bottom + 8; // 8 pixels are a card's padding
  }
  $("chosen").textContent = chosen().length;
}
addEventListener("scroll", count);
addEventListener("resize", count);

function entry(item) {
  const card = element("button", "", picture(item.name, { box: item.found ?? "" }), element("span", "text", item.suggestion));
  card.title = item.name;
  card.setAttribute("aria-pressed", "true");
  card.onclick = () => {
    if (!leftOut.delete(item.name)) leftOut.add(item.name);
    localStorage.setItem(STORED, JSON.stringify([...leftOut]));
    card.setAttribute("aria-pressed", !leftOut.has(item.name));
    count();
  };
  return { item, card, seen: false };
}

async function fetchEntries() {
  for (;;) {
    const found = await get("sure", { after: last });
    last = found.last ?? last;
    const made = found.items.filter(({ name }) => !leftOut.has(name)).map(entry);
    const loaded = await Promise.allSettled(made.map(({ card }) => card.firstChild.decode()));
    const visible = made.filter((_, at) => loaded[at].status === "fulfilled");
    if (visible.length || !found.items.length) return visible;
  }
}

/** The cards that were never in view, or else the next grid; with `restart`, the first. */
export async function load(restart) {
  if (restart) last = "";
  const unseen = restart ? [] : entries.filter(({ item, seen }) => !seen && !leftOut.has(item.name));
  entries = [];
  $("grid").replaceChildren();
  $("confirm").hidden = true;
  $("grid-note").textContent = "Reading…";
  entries = unseen.length ? unseen : await fetchEntries();
  $("grid").replaceChildren(...cards());
  $("confirm").hidden = !entries.length;
  $("grid-note").textContent = entries.length
    ? "Leave out what is wrong, with a click or with the arrows and Space. You type those later."
    : "No suggestion for the next images is confident enough. Type some more, or train a better model and give it as --model.";
  scrollTo(0, 0);
  cards()[0]?.focus();
  count();
}

export const isEmpty = () => !entries.length;

export function answers() {
  count();
  return chosen().map(({ item }) => ({ name: item.name, text: item.suggestion, source: "bulk", was: item.text }));
}

export function move(key) {
  const all = cards();
  const columns = all.filter((each) => each.offsetTop === all[0].offsetTop).length;
  const step = { ArrowLeft: -1, ArrowRight: 1, ArrowUp: -columns, ArrowDown: columns }[key];
  all[Math.max(0, all.indexOf(document.activeElement) + step)]?.focus();
}
