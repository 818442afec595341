import { request } from "./dom.js";

export const state = await request("api/state");

const address = (route, query) => `api/${route}?${new URLSearchParams({ ...query, page: state.id })}`;

export const get = (route, query = {}) => request(address(route, query));

/** Resolves once the answers are on disk. */
export const save = (answers) =>
  request(address("labels"), {
    method: "POST",
    headers: { "Content-Type": "application/json" },
    body: JSON.stringify(answers),
  });

export function picture(name, turns = 0) {
  const image = new Image();
  image.alt = "";
  image.src = address("image", { name, turns });
  return image;
}
