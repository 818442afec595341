import { $, request } from "./dom.js";
import { takeImages } from "./drop.js";

const REFUSALS = {
  400: "This file cannot be read as an image.",
  401: "The token is wrong. Copy it from the address that the server printed.",
  408: "The upload took too long. Try again.",
  413: "This file is too large for the server.",
  503: "The server is busy. Try again in a moment.",
};

async function read(file, options) {
  const headers = $("token").value ? { Authorization: `Bearer ${$("token").value}` } : {};
  return request(`read?characters=true${options}`, { method: "POST", body: file, headers }).catch((error) => {
    const cause = error.message.match(/^The image cannot be read: (.*)/)?.[1];
    throw new Error(cause ? `This file cannot be read: ${cause}` : (REFUSALS[error.status] ?? error.message));
  });
}

takeImages(async (file) => {
  if (!$("locked").hidden && !$("token").value) throw new Error("Enter the server's token above.");
  // Sending what cannot be opened, such as a folder, fails as if the server were down.
  await file.slice(0, 1).arrayBuffer().catch(() => Promise.reject(new Error("This is a folder, or cannot be opened.")));
  const { all } = await read(file, "&all=true");
  return all.length ? all : [await read(file, "")]; // which says why there is none
});
$("token").value = new URLSearchParams(location.search).get("token") ?? "";
$("locked").hidden = !(await request("openapi.json")).components.securitySchemes;
