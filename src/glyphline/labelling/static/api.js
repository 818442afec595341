import { $, request } from "./dom.js";

const token = new URLSearchParams(location.search).get("token") ?? "";

export const state = await request(`api/state?${new URLSearchParams({ token })}`).catch((error) => {
  Object.assign($("error"), { textContent: error.message, hidden: false });
  $("status").hidden = $("progress").hidden = true;
  throw error;
});

const address = (route, query) => `api/${route}?${new URLSearchParams({ ...query, page: state.id, token })}`;

export const get = (route, query = {}) => request(address(route, query));

/** Resolves once the answers are on disk. */
export const save = (answers) =>
  request(address("labels"), {
    method: "POST",
    headers: { "Content-Type": "application/json" },
    body: JSON.stringify(answers),
  });

/** Brings back the labels that another program has undone, or else lets the file stand. */
export const settle = (restore) => request(address("undone", { restore }), { method: "POST" });

/** `view` may have quarter `turns`, a `box` to cut out, and a longest `side`. */
export function picture(name, view = {}) {
  const image = new Image();
  image.alt = "";
  image.src = address("image", { name, ...view });
  return image;
}
