// One image at a time. `trail` holds those that were shown, and `at` is the present one.

import { get, picture, save, settle, state } from "./api.js";
import { $, element, marked } from "./dom.js";
import * as grid from "./grid.js";
import * as photograph from "./photograph.js";
import * as texts from "./texts.js";

const RECENT = 5;
const CARD_SIDE = 480;
const WITHOUT_TEXT = { unreadable: "unreadable", no_text: "no text" };
const TIME_TO_SEE = 400; // milliseconds; a key that comes sooner was meant for the image before
const input = $("text");
const reviewing = state.kind === "review";
const trail = state.history;
let at = trail.length; // past the end while no image is shown
let frontier = ""; // the last name that the queue gave
let view = "end";
let turns = 0;
let offered = null; // the suggestion that is on the screen
let touched = false; // whether the field holds something that the user typed
let seenFrom = 0; // when what followed the last save counts as seen
let prepared = new Map(); // name → its picture and suggestion, fetched ahead
let recent = trail.slice(-RECENT);

// Actions run in order, so what is typed while a label is being saved belongs to the next image.
let pending = [];

function act(action, typed = "") {
  if (pending.push({ action, typed }) === 1) work();
}

async function work() {
  $("error").hidden = true;
  try {
    while (pending.length) {
      await pending[0].action();
      pending.shift();
    }
  } catch (error) {
    const [{ typed }, ...later] = pending;
    const unsaved = [...later.map((each) => each.typed), touched && typed && input.value].filter(Boolean);
    pending = [];
    if (typed) [input.value, touched] = [typed, true];
    const other = error.details?.item;
    if (other) showProgress(error.details);
    if (other) for (const item of trail) if (item.name === other.name) Object.assign(item, other);
    $("error").textContent = [
      error.message,
      other && view === "one" ? "Save again to replace it, or skip." : "",
      unsaved.length ? `Not saved either: ${unsaved.join(", ")}` : "",
    ].join(" ");
    $("error").hidden = false;
  }
}

function prepare(name, turned = 0) {
  const image = picture(name, { turns: turned });
  const guess = get("suggestion", { name, turns: turned }).catch(() => null);
  return { image, guess, loaded: image.decode().then(() => true, () => false) };
}

function setView(name) {
  view = name;
  for (const id of ["one", "many", "end"]) $(id).hidden = id !== name;
  showRecent();
}

function showProgress({ done, total, undone }) {
  $("undone").hidden = !undone;
  if (undone) {
    const some = undone.items.map(({ name, text }) => `“${text}” for ${name}`).join(", ");
    const more = undone.count > undone.items.length ? ", and more" : "";
    $("undone-note").textContent = `Another program has undone ${undone.count} label(s) that you saved: ${some}${more}.`;
  }
  Object.assign(state, { done, total });
  $("count").textContent = `${done.toLocaleString("en")} of ${total.toLocaleString("en")} done`;
  Object.assign($("progress"), { max: total, value: done });
}

function showRecent() {
  $("past").hidden = !recent.length || view === "many";
  $("recent").replaceChildren(...recent.toReversed().map((item) => (item.card ??= recentCard(item))));
}

function recentCard(item) {
  const all = [item, ...item.others].map(({ text }) => text).join(", ");
  const text = WITHOUT_TEXT[item.source] ? element("small", "", WITHOUT_TEXT[item.source]) : element("span", "text", all);
  const hints = (item.hints ?? []).map((hint) => element("small", "hint", hint));
  const card = element("button", hints.length ? "flagged" : "", picture(item.name, { box: item.box ?? "", side: CARD_SIDE }), text, ...hints);
  card.title = item.name;
  card.onclick = () => leave(() => goTo(trail.findLastIndex(({ name }) => name === item.name)));
  return card;
}

/** Where two texts differ, once what they share at both ends is set aside. */
function differing(text, other) {
  const [ours, theirs] = [[...text], [...other]];
  if (ours.length === theirs.length) return ours.flatMap((symbol, i) => (symbol === theirs[i] ? [] : [i]));
  const shorter = Math.min(ours.length, theirs.length);
  let [start, end] = [0, 0];
  while (start < shorter && ours[start] === theirs[start]) start++;
  while (start + end < shorter && ours.at(-1 - end) === theirs.at(-1 - end)) end++;
  return ours.flatMap((_, i) => (i >= start && i < ours.length - end ? [i] : []));
}

async function show({ image, guess, loaded }) {
  const item = trail[at];
  const [visible, suggestion] = await Promise.all([loaded, guess]);
  Object.assign(image, { id: "image", alt: "The image to read", draggable: false, hidden: !visible });
  $("image").replaceWith(image);
  $("problem").hidden = visible;
  $("problem").textContent = `This file cannot be shown: ${suggestion?.problem ?? "it did not load"}.`;
  $("name").textContent = item.name;
  if (reviewing) {
    $("take").hidden = item.reading === item.label || !item.reading;
    $("agrees").hidden = item.reading !== item.label;
    $("label").replaceChildren(...marked(item.label, differing(item.label, item.reading)));
    $("reading").replaceChildren(...marked(item.reading, differing(item.reading, item.label)));
  }
  offer(suggestion);
  setView("one");
  photograph.show(suggestion?.size, turns, reviewing ? null : drawn);
  texts.open(suggestion?.size && item, suggestion?.box, state.kind);
  input.focus({ preventScroll: texts.isOpen() });
  if (!touched && pending.length < 2) {
    const known = savedText(item);
    input.value = item.draft ?? texts.edited() ?? (item.done ? known : known || item.label || offered || "");
    input.select(); // typing replaces it, Enter takes it, and an arrow key starts to edit it
  }
  showNote();
  showHints();
}

function offer(suggestion) {
  offered = suggestion?.text || null;
  if (reviewing) return;
  const title = offered ? `Suggested, with ${Math.floor(100 * suggestion.confidence)}% confidence` : "No suggestion";
  $("guess-title").textContent = title;
  $("suggestion").replaceChildren(...marked(offered ?? "", suggestion?.unsure ?? []));
}

/** What is read in a new box is suggested, but replaces nothing that was typed or saved. */
async function drawn(box) {
  const item = trail[at];
  texts.setBox(box);
  showNote();
  const suggestion = await get("suggestion", { name: item.name, box }).catch(() => null);
  if (item !== trail[at] || pending.length || texts.box() !== box) return;
  const untouched = !isTyped() && (!input.value || (input.value === offered && !item.text));
  offer(suggestion);
  if (untouched) (input.value = offered ?? ""), input.select();
}

/** Moves the field to another of the photograph's texts, or to a new one. */
function switchText(place) {
  act(() => {
    if (view !== "one" || !texts.isOpen()) return;
    [input.value, touched] = [texts.switchTo(place, input.value), false];
    delete trail[at].draft;
    offer(null);
    input.select();
    showNote();
  });
}
texts.onChoice(switchText);

const savedText = (item) => (item.source === "unreadable" ? "" : item.text);
const isTyped = () => touched || trail[at].draft === input.value;
const isUnseen = () => pending.length || performance.now() < seenFrom;

function showNote() {
  const item = trail[at];
  if (!item) return;
  const changed = item.done ? input.value !== savedText(item) : item.draft !== undefined;
  const unsaved = changed || texts.edited() !== undefined;
  const saved = unsaved ? "not saved: press Enter" : item.done && `saved${item.source && `, ${WITHOUT_TEXT[item.source] ?? item.source}`}`;
  $("note").textContent = [saved, item.not_found && "not found in training", reviewing && `${item.split} split, score ${item.score.toFixed(1)}`].filter(Boolean).join(" · ");
  $("note").classList.toggle("unsaved", unsaved);
}

async function showHints() {
  const text = input.value;
  const hints = await get("hints", { text }).catch(() => []);
  if (text === input.value) $("hints").textContent = hints.join(". ");
}

async function goTo(place) {
  if (!trail.length) return;
  [at, turns] = [Math.max(0, place), 0];
  await show(prepare(trail[at].name));
}

async function forward() {
  turns = 0;
  if (at + 1 < trail.length) return show(prepare(trail[++at].name));
  const found = await get("waiting", { after: frontier });
  showProgress(found);
  prepared = new Map(found.items.map(({ name }) => [name, prepared.get(name) ?? prepare(name)]));
  if (!found.items.length) return showEnd();
  frontier = found.items[0].name;
  at = trail.push(found.items[0]) - 1;
  await show(prepared.get(frontier));
}

function showEnd() {
  const left = state.total - state.done;
  [at, touched] = [trail.length, false];
  $("end-title").textContent = left ? `${left.toLocaleString("en")} skipped` : "All done";
  $("end-note").textContent = `Everything is in ${state.file}. Stop the command to see the next step.`;
  $("again").hidden = !left;
  setView("end");
}

async function fromTheStart() {
  [frontier, at, touched] = ["", trail.length, false];
  await forward();
}

function noteSaved(saved) {
  showProgress(saved);
  for (const item of saved.items) {
    const shown = trail.filter(({ name }) => name === item.name);
    for (const each of shown) Object.assign(each, item);
    if (!shown.length) trail.push({ ...item });
    recent = [...recent.filter(({ name }) => name !== item.name), item].slice(-RECENT);
  }
}

/** `source` is worked out if it is not given. */
function answer(text, source) {
  const typed = touched;
  // Nobody has seen the next image yet, so only a text that was typed can be meant for it.
  if (isUnseen() && !(typed && text) && !WITHOUT_TEXT[source]) return;
  [input.value, touched] = ["", false];
  act(async () => {
    if (view !== "one") return;
    const item = trail[at];
    const whole = reviewing ? { text } : texts.answer(text);
    if (state.kind === "boxes" && !texts.box() && !WITHOUT_TEXT[source]) throw new Error("Drag a box round the text, or skip.");
    const unchanged = (item.done || state.kind === "boxes") && text === item.text && text && ["typed", "accepted"].includes(item.source);
    const accepted = !typed && !item.draft && text === offered && (text !== item.text || item.source) && !whole.others?.length;
    source ??= unchanged ? item.source : text === item.label ? "kept" : accepted ? "accepted" : "typed";
    noteSaved(await save([{ name: item.name, ...whole, source, was: item.text, version: item.version }]));
    delete item.draft;
    delete item.edit;
    await forward();
    seenFrom = performance.now() + TIME_TO_SEE;
  }, text);
}

function leave(action) {
  if (touched && !pending.length && view === "one") trail[at].draft = input.value;
  [input.value, touched] = ["", false];
  act(action);
}

async function confirmGrid() {
  const answers = grid.answers();
  try {
    if (answers.length) noteSaved(await save(answers));
  } catch (error) {
    if (error.details?.item) await grid.load(true);
    throw error;
  }
  await grid.load(false);
  seenFrom = performance.now() + TIME_TO_SEE;
}

async function settleUndone(restore) {
  await settle(restore);
  const now = await get("state");
  showProgress(now);
  for (const item of now.history) for (const each of trail) if (each.name === item.name) Object.assign(each, item);
  recent = now.history.slice(-RECENT);
  trail.push(...recent.filter((item) => !trail.some(({ name }) => name === item.name)));
  if (view === "one") await show(prepare(trail[at].name, turns));
  else if (view === "end") await fromTheStart();
}

const actions = {
  save: () => answer(input.value),
  keep: () => answer(trail[at].label, "kept"),
  take: () => trail[at].reading && answer(trail[at].reading, "accepted"),
  restore: () => act(() => settleUndone(true)),
  "let-stand": () => act(() => settleUndone(false)),
  unreadable: () => answer("", "unreadable"),
  back: () => leave(() => goTo(at - 1)),
  "end-back": () => actions.back(),
  skip: () => leave(forward),
  turn: () => act(() => view === "one" && show(prepare(trail[at].name, (turns = (turns + 1) % 4)))),
  zoom: photograph.toggleZoom,
  "no-text": () => texts.isOpen() && (!texts.isLaborious() || confirm("Drop this photograph's texts and boxes?")) && answer("", "no_text"),
  another: () => switchText(null),
  unbox: () => texts.isOpen() && texts.box() && (texts.setBox(null), showNote()),
  "open-grid": () => act(() => (setView("many"), grid.load(true))),
  "close-grid": () => act(fromTheStart),
  confirm: () => isUnseen() || grid.isEmpty() || act(confirmGrid),
  again: () => isUnseen() || act(fromTheStart),
};

const keys = {
  one: {
    Enter: "save", ArrowUp: "back", ArrowDown: "skip",
    "Alt+KeyU": "unreadable", "Alt+KeyR": "turn", "Alt+KeyZ": "zoom",
    ...(reviewing ? { "Shift+Enter": "take" } : { "Shift+Enter": "save", "Alt+KeyG": "open-grid" }),
    ...(reviewing ? {} : { "Alt+KeyX": "no-text", "Alt+KeyN": "another", "Alt+KeyB": "unbox" }),
  },
  many: { Enter: "confirm", Escape: "close-grid", "Alt+KeyG": "close-grid" },
  end: { Enter: "again", ArrowUp: "back" },
};

document.addEventListener("keydown", (event) => {
  // An input method uses Enter and the arrows itself. Safari says so only by the key's code.
  if (event.isComposing || event.keyCode === 229 || event.ctrlKey || event.metaKey) return;
  if (event.key === "Enter" && event.target.matches("button:not(#grid *)")) return;
  const name = event.altKey ? `Alt+${event.code}` : `${event.shiftKey ? "Shift+" : ""}${event.key}`;
  // Shift may still be down from the last capital, and what was typed wins.
  const action = name === "Shift+Enter" && view === "one" && isTyped() && input.value ? "save" : keys[view][name];
  if (action) {
    event.preventDefault();
    if (!event.repeat || name.startsWith("Arrow")) actions[action]();
  } else if (view === "many" && name.startsWith("Arrow")) {
    event.preventDefault();
    grid.move(name);
  }
});

for (const [id, action] of Object.entries(actions)) {
  $(id).onclick = action;
  $(id).onmousedown = (event) => event.preventDefault(); // the field keeps the keyboard
}
document.addEventListener("click", () => view === "one" && !`${getSelection()}` && input.focus({ preventScroll: true }));
input.oninput = () => {
  touched = true;
  if (!pending.length) showNote();
  showHints();
};
// Coming back from a spreadsheet is when the file may have changed.
addEventListener("focus", () => get("state").then(showProgress, () => {}));

document.body.classList.toggle("review", reviewing);
$("title").textContent = { review: "Review suspect labels", boxes: "Draw boxes" }[state.kind] ?? "Label";
$("file").textContent = state.file;
showProgress(state);
act(forward);
